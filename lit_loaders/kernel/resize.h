// What the two stages of resizing pass to each other.
#ifndef RESIZE_H
#define RESIZE_H

#include "kernel.h"

// Weights add up to 1 << WEIGHT_BITS. resize.c takes GROUP pixels, and at most GROUP channels, at a time.
enum { WEIGHT_BITS = 14, GROUP = 4 };

// The weights of one axis. Output i has `taps` of them, an even number, from source pixel `start + first[i]` on.
typedef struct {
  int32_t *first;
  int16_t *weights;
  int length, taps;
  int start, stop;  // the source pixels that have any weight
} Filter;

// A resize under way. `narrowed` holds the source's rows at the width of the output.
typedef struct {
  Filter down, across;
  int channels;
  uint8_t *narrowed, *lines;
  ptrdiff_t narrowed_stride, line_stride;
  Buffer down_buffer, across_buffer, narrowed_buffer, lines_buffer;
} Resize;

bool build_filter(Filter *filter, const Request *request, bool is_across, Buffer *buffer);

// Builds the filters. Their `start` and `stop` then say which source pixels are needed.
bool start_resize(Resize *resize, const Request *request);
// Resizes `rows` rows across. `source` starts at the first needed column, `row` rows below the first needed row.
void resize_across(const Resize *resize, Pixels source, int row, int rows);
// Finishes the resize, into pixels that lie `pixel_stride` bytes apart.
void resize_down(const Resize *resize, uint8_t *out, int pixel_stride);

#endif
