// Runs the kernel as a program, for sanitizers and emulators. It reads cases from standard input. For each, it writes
// whether the kernel did it, and then the output.
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"

static void *read_bytes(size_t size) {
  void *bytes = malloc(size);
  if (size && !fread(bytes, size, 1, stdin)) exit(1);
  return bytes;
}

// A case is a Request, a count of bytes, and those bytes. The request's `data` is an offset into them.
static void run_requests(void *workspace) {
  Request request;
  int64_t size;
  while (fread(&request, sizeof request, 1, stdin) && fread(&size, sizeof size, 1, stdin)) {
    size_t out_size = (size_t)request.down.length * request.across.length * request.channels;
    uint8_t *bytes = read_bytes(size), *out = calloc(out_size, 1);
    request.data = bytes + (uintptr_t)request.data, request.out = out;
    lit_render(workspace, &request, 1);
    putchar(request.done);
    fwrite(out, out_size, 1, stdout);
    free(bytes), free(out);
  }
}

// The pixels' histogram, and their floats in both layouts.
static void write_statistics(const uint8_t *pixels, int64_t count, int channels) {
  static const Scaling scalings[3] = {{0.25f, 0.001f, 3, 7}, {0.5f, 0, 9, 3}, {1, 0.01f, -1, 0.3f}};
  uint32_t *counts = malloc(256 * channels * sizeof *counts);
  lit_histogram(pixels, count, channels, counts);
  fwrite(counts, sizeof *counts, 256 * channels, stdout);
  float *floats = malloc(count * channels * sizeof *floats);
  for (int is_planar = 0; is_planar < 2; is_planar++) {
    lit_to_floats(pixels, count, channels, scalings, is_planar, floats);
    if (!lit_are_floats_of(pixels, count, channels, scalings, is_planar, floats)) exit(1);
    fwrite(floats, sizeof *floats, count * channels, stdout);
  }
  free(counts), free(floats);
}

// A case is a Chain, its pixels and its operations.
static void run_chains(void *workspace) {
  Chain chain;
  while (fread(&chain, sizeof chain, 1, stdin)) {
    int64_t count = (int64_t)chain.height * chain.width;
    uint8_t *pixels = read_bytes(count * chain.channels);
    char *operations = read_bytes(chain.count * sizeof(Operation));
    chain.pixels = pixels;
    chain.out = calloc(chain.out_bytes, 1);
    putchar(lit_apply(workspace, &chain, operations));
    fwrite(chain.out, chain.out_bytes, 1, stdout);
    write_statistics(pixels, count, chain.channels);
    free(pixels), free(operations), free(chain.out);
  }
}

int main(int count, char **words) {
  void *workspace = lit_open_workspace();
  if (count > 1 && !strcmp(words[1], "chains"))
    run_chains(workspace);
  else
    run_requests(workspace);
  lit_close_workspace(workspace);
  return 0;
}
