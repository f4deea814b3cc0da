// The memory that the stages keep from one image to the next.
#include <stdlib.h>

#include "kernel.h"

void *reserve(Buffer *buffer, size_t size) {
#ifdef KERNEL_EXACT_BUFFERS  // so that a sanitizer sees every overrun
  bool fits = false;
#else
  bool fits = buffer->memory && size <= buffer->size;
#endif
  if (!fits) {
    free(buffer->memory);
    *buffer = (Buffer){malloc(size + SLACK), size};
  }
  return buffer->memory;
}
