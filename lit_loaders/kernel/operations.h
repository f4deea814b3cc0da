// What the operations on decoded images pass to each other.
//
// Their loops are plain C over whole vectors, which compilers vectorise for each instruction set. They use integers and
// IEEE's basic floating-point operations alone, so every build gives the same bytes.
#ifndef OPERATIONS_H
#define OPERATIONS_H

#include "kernel.h"

// The number of bytes in the widest vector. A loop may read and write up to this many values past its end.
enum { WIDEST_VECTOR = 64 };

INLINE ptrdiff_t whole_vectors(ptrdiff_t count) { return (count + WIDEST_VECTOR - 1) & -WIDEST_VECTOR; }

INLINE uint8_t clamp_to_byte(int32_t value) { return (uint8_t)MIN(MAX(value, 0), 255); }

// An image with one plane for each channel. A plane's rows have no gaps. There is always room for three planes.
typedef struct {
  uint8_t *plane[3];
  int height, width, channels;
} Image;

INLINE ptrdiff_t area_of(const Image *image) { return (ptrdiff_t)image->height * image->width; }

typedef struct {
  Buffer current, spare, scratch;
} OperationBuffers;

// operations.c
bool apply_operations(OperationBuffers *buffers, const Chain *chain, const char *operations);

// layout.c
void split_channels(const uint8_t *pixels, const Image *image);
void merge_channels(const Image *image, uint8_t *pixels);
void mirror(const Image *image, const Image *out);

// tone.c. These change `image` in place. `grey` is a plane that they may overwrite.
void look_up(const Image *image, const uint8_t tables[3][256]);
void write_grey(const Image *image, uint8_t *grey);
void adjust_brightness(const Image *image, float factor);
void adjust_contrast(const Image *image, float factor, uint8_t *grey);
void adjust_saturation(const Image *image, float factor, uint8_t *grey);
// Moves each value to `factor` times its distance from the one in `base`, as Pillow's Image.blend does.
void blend(const uint8_t *base, uint8_t *values, ptrdiff_t count, float factor);

// hue.c
void shift_hue(const Image *image, uint8_t shift);

// blur.c. The first two change `image` in place. A blur fails if there is no memory.
void adjust_sharpness(const Image *image, float factor, const Image *spare);
bool box_blur(const Image *image, const BoxBlur *blur, Buffer *scratch);
bool gaussian_blur(const Image *image, const GaussianBlur *blur, const Image *out, Buffer *scratch);

// warp.c
bool warp(const Image *image, const Warp *settings, const Image *out, Buffer *scratch);

#endif
