// Runs the kernel as a program, for sanitizers and emulators. Each case on standard input is a Request, a count of
// bytes, and those bytes; `data` is an offset into them. For each, it writes whether the request was done, and then the
// output.
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"

int main(void) {
  void *workspace = lit_open_workspace();
  Request request;
  int64_t size;
  while (fread(&request, sizeof request, 1, stdin) && fread(&size, sizeof size, 1, stdin)) {
    size_t out_size = (size_t)request.down.length * request.across.length * request.channels;
    uint8_t *bytes = malloc(size), *out = calloc(out_size, 1);
    if (!fread(bytes, size, 1, stdin)) return 1;
    request.data = bytes + (uintptr_t)request.data, request.out = out;
    lit_render(workspace, &request, 1);
    putchar(request.done);
    fwrite(out, out_size, 1, stdout);
    free(bytes), free(out);
  }
  lit_close_workspace(workspace);
  return 0;
}
