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
    free(buffer->allocation);
    char *allocation = malloc(size + SLACK + CACHE_LINE);
    char *aligned = allocation ? allocation + (-(uintptr_t)allocation & (CACHE_LINE - 1)) : NULL;
    *buffer = (Buffer){aligned, allocation, size};
  }
  return buffer->memory;
}
