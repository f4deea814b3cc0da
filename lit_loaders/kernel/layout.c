// Moves values between H x W x C pixels, planes and floats. It never reads or writes past a caller's memory.
#include "operations.h"

// Floats are made from this many pixels at a time, so that their planes stay in the first-level cache.
enum { CHUNK_PIXELS = 2048 };
// For channels-last floats, each channel's coefficients are repeated to this length.
enum { PATTERN_VALUES = 3 * WIDEST_VECTOR };

static void split_rgb(const uint8_t *restrict pixels, ptrdiff_t count, uint8_t *restrict red, uint8_t *restrict green,
                      uint8_t *restrict blue) {
  for (ptrdiff_t i = 0; i < count; i++) {
    red[i] = pixels[3 * i];
    green[i] = pixels[3 * i + 1];
    blue[i] = pixels[3 * i + 2];
  }
}

static void merge_rgb(const uint8_t *restrict red, const uint8_t *restrict green, const uint8_t *restrict blue,
                      ptrdiff_t count, uint8_t *restrict pixels) {
  for (ptrdiff_t i = 0; i < count; i++) {
    pixels[3 * i] = red[i];
    pixels[3 * i + 1] = green[i];
    pixels[3 * i + 2] = blue[i];
  }
}

void split_channels(const uint8_t *pixels, const Image *image) {
  if (image->channels == 1)
    memcpy(image->plane[0], pixels, area_of(image));
  else
    split_rgb(pixels, area_of(image), image->plane[0], image->plane[1], image->plane[2]);
}

void merge_channels(const Image *image, uint8_t *pixels) {
  if (image->channels == 1)
    memcpy(pixels, image->plane[0], area_of(image));
  else
    merge_rgb(image->plane[0], image->plane[1], image->plane[2], area_of(image), pixels);
}

static void reverse(const uint8_t *restrict row, ptrdiff_t width, uint8_t *restrict out) {
  for (ptrdiff_t x = 0; x < width; x++) out[x] = row[width - 1 - x];
}

void mirror(const Image *image, const Image *out) {
  for (int channel = 0; channel < image->channels; channel++)
    for (ptrdiff_t at = 0; at < area_of(image); at += image->width)
      reverse(image->plane[channel] + at, image->width, out->plane[channel] + at);
}

INLINE float to_float(uint8_t value, float scale, float fine_scale, float mean, float std) {
  return ((value * scale + value * fine_scale) - mean) / std;
}

static void plane_to_floats(const uint8_t *restrict values, ptrdiff_t count, Scaling scaling, float *restrict out) {
  for (ptrdiff_t i = 0; i < count; i++)
    out[i] = to_float(values[i], scaling.scale, scaling.fine_scale, scaling.mean, scaling.std);
}

static void rgb_to_planar_floats(const uint8_t *pixels, ptrdiff_t count, const Scaling *scalings, float *out) {
  _Alignas(WIDEST_VECTOR) uint8_t planes[3][CHUNK_PIXELS];
  for (ptrdiff_t first = 0; first < count; first += CHUNK_PIXELS) {
    ptrdiff_t length = MIN(CHUNK_PIXELS, count - first);
    split_rgb(pixels + 3 * first, length, planes[0], planes[1], planes[2]);
    for (int channel = 0; channel < 3; channel++)
      plane_to_floats(planes[channel], length, scalings[channel], out + channel * count + first);
  }
}

static void rgb_to_interleaved_floats(const uint8_t *restrict values, ptrdiff_t count, const Scaling *scalings,
                                      float *restrict out) {
  float scale[PATTERN_VALUES], fine_scale[PATTERN_VALUES], mean[PATTERN_VALUES], std[PATTERN_VALUES];
  for (int i = 0; i < PATTERN_VALUES; i++) {
    scale[i] = scalings[i % 3].scale;
    fine_scale[i] = scalings[i % 3].fine_scale;
    mean[i] = scalings[i % 3].mean;
    std[i] = scalings[i % 3].std;
  }
  for (ptrdiff_t first = 0; first < 3 * count; first += PATTERN_VALUES) {
    ptrdiff_t length = MIN(PATTERN_VALUES, 3 * count - first);
    for (ptrdiff_t i = 0; i < length; i++)
      out[first + i] = to_float(values[first + i], scale[i], fine_scale[i], mean[i], std[i]);
  }
}

void lit_to_floats(const uint8_t *pixels, int64_t count, int channels, const Scaling *scalings, bool is_planar,
                   float *out) {
  if (channels == 1)
    plane_to_floats(pixels, count, scalings[0], out);
  else if (is_planar)
    rgb_to_planar_floats(pixels, count, scalings, out);
  else
    rgb_to_interleaved_floats(pixels, count, scalings, out);
}
