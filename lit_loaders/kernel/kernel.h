// The pixel kernel: JPEG bytes or pixels go in, and a resized box of them comes out.
//
// render.c runs the stages, in this order:
//   header.c        reads the markers before the scan
//   huffman.c       turns the Huffman tables into a state machine
//   scan.c          removes byte stuffing, and finds the runs of MCUs that the box needs
//   block_starts.c  finds where each block starts, and so checks the whole scan
//   coefficients.c  decodes the runs
//   idct.c          turns their blocks into planes of Y, Cb and Cr
//   colour.c        upsamples chroma, and converts to RGB
//   filter.c        computes the weights of the resize
//   resize.c        applies them, across and then down
// They all get their memory from buffer.c.
//
// The file's bytes are never trusted. A stage that doubts them returns false, and the caller uses another decoder.
#ifndef KERNEL_H
#define KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel needs a little-endian processor."
#endif

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

// An INLINE function is compiled anew for each constant argument, so that its UNROLL loops keep to registers.
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 8")
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

INLINE int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// A rectangle. `bottom` and `right` lie just outside it.
typedef struct {
  int32_t top, left, bottom, right;
} Box;

// One axis of a resize: source pixels `start` to `stop` become `resized` pixels, and `length` of these are kept.
typedef struct {
  int32_t start, stop, resized, offset, length;
} Axis;

// One image's work, as renderer.py packs it. Positions are in the upright image, at full scale.
typedef struct {
  const uint8_t *data;
  uint8_t *out;                                      // down.length x across.length x channels, without gaps
  int64_t jpeg_bytes;                                // 0 if `data` is the first of some pixels
  int64_t row_stride, pixel_stride, channel_stride;  // of those pixels
  int32_t height, width;                             // of the JPEG when upright, or of the pixels as they are
  int32_t channels;
  int32_t orientation;  // EXIF's, 1 to 8
  int32_t is_tiled;
  int32_t shrink;  // the JPEG is to be decoded, or the pixels were, 1, 2, 4 or 8 times smaller
  int32_t bicubic, flip;
  Axis down, across;
  int32_t done;  // this and the next are set by the kernel
  double seconds;
} Request;

// Pixels with any strides. `end` is the first address after them that may not be read.
typedef struct {
  const uint8_t *first, *end;
  ptrdiff_t row_stride, pixel_stride, channel_stride;
} Pixels;

// Memory that is kept from one image to the next. Vector loops may overrun the size that they reserved by SLACK.
typedef struct {
  void *memory;
  size_t size;
} Buffer;
enum { SLACK = 256 };

// At least `size` bytes, of any content. NULL if there is no memory.
void *reserve(Buffer *buffer, size_t size);

EXPORT void *lit_open_workspace(void);
EXPORT void lit_close_workspace(void *workspace);
// Carries out the requests. Threads may call it at once, each with a workspace of its own.
EXPORT void lit_render(void *workspace, Request *requests, int count);
// The fastest library that this processor can run, by its name in build.py.
EXPORT const char *lit_best_variant(void);

#endif
