// The pixel kernel. It renders a resized box of a JPEG or of pixels, and applies augmentations to the result.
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
//
// operations.c runs a chain of operations, which are in:
//   layout.c        planes, mirroring, and floats
//   tone.c          lookup tables, grey, brightness, contrast and saturation
//   hue.c           the shift of hue
//   blur.c          sharpness and both blurs
//   warp.c          affine transforms
//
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
  // If this is not all zeros, it is resized in place of the whole box: top, left, bottom and right, from the box's
  // corner. The filter still reads the pixels around it, as with the `box` of Pillow's resize.
  float window[4];
  int32_t done;  // this and the next are set by the kernel
  double seconds;
} Request;

// The kernel declines operations beyond these limits.
enum { MOST_OPERATION_SIDE = 1 << 14, MOST_OPERATION_PIXELS = 1 << 26, MOST_BLUR_RADIUS = 63, MOST_FACTOR = 1000 };

enum {
  LOOK_UP,
  BRIGHTNESS,
  CONTRAST,
  SATURATION,
  SHARPNESS,
  HUE,
  TO_GREY,
  TO_RGB,
  MIRROR,
  BOX_BLUR,
  GAUSSIAN_BLUR,
  WARP,
};

// Pillow's numbers for its filters.
enum { NEAREST = 0, BILINEAR = 2, BICUBIC = 3 };

// In the blurs' arrays, the axis across comes first, and then the axis down.
typedef struct {
  float radius[2];
  int32_t passes;
} BoxBlur;

typedef struct {
  int32_t radius[2];
  float weights[2][MOST_BLUR_RADIUS + 1];  // by distance from the centre
} GaussianBlur;

typedef struct {
  double matrix[6];       // from the output's x and y to the source's
  int32_t height, width;  // of the output
  int32_t filter;
  uint8_t fill[4];
} Warp;

// One operation, as operations.py packs it.
typedef struct {
  int64_t kind;
  union {
    uint8_t tables[3][256];
    float factor;
    uint8_t hue_shift;
    BoxBlur box_blur;
    GaussianBlur gaussian_blur;
    Warp warp;
  };
} Operation;

// An image and the number of operations to apply to it. Both `pixels` and `out` are H x W x C without gaps, in grey or
// RGB.
typedef struct {
  const uint8_t *pixels;
  uint8_t *out;
  int64_t out_bytes;
  int32_t height, width, channels, count;
} Chain;

// One channel's way to floats: ((value * scale + value * fine_scale) - mean) / std.
typedef struct {
  float scale, fine_scale, mean, std;
} Scaling;

// Pixels with any strides. `end` is the first address after them that may not be read.
typedef struct {
  const uint8_t *first, *end;
  ptrdiff_t row_stride, pixel_stride, channel_stride;
} Pixels;

// Memory that is kept from one image to the next. Vector loops may overrun the size that they reserved by SLACK.
typedef struct {
  void *memory;  // the first multiple of CACHE_LINE in `allocation`
  void *allocation;
  size_t size;
} Buffer;
enum { SLACK = 512, CACHE_LINE = 64 };

// At least `size` bytes, of any content. NULL if there is no memory.
void *reserve(Buffer *buffer, size_t size);

EXPORT void *lit_open_workspace(void);
EXPORT void lit_close_workspace(void *workspace);
// Carries out the requests. Threads may call it at once, each with a workspace of its own.
EXPORT void lit_render(void *workspace, Request *requests, int count);
// Applies the operations. It fails if there is no memory, if one of them is beyond a limit, or if `out` does not fit.
EXPORT bool lit_apply(void *workspace, const Chain *chain, const char *operations);
// These three take `count` grey or RGB pixels without gaps. The histogram has 256 counts for each channel.
EXPORT void lit_histogram(const uint8_t *values, int64_t count, int channels, uint32_t *counts);
EXPORT void lit_to_floats(const uint8_t *pixels, int64_t count, int channels, const Scaling *scalings, bool is_planar,
                          float *floats);
// Whether `floats` hold just what lit_to_floats would write.
EXPORT bool lit_are_floats_of(const uint8_t *pixels, int64_t count, int channels, const Scaling *scalings,
                              bool is_planar, float *floats);
// The fastest library that this processor can run, by its name in build.py.
EXPORT const char *lit_best_variant(void);

#endif
