// Moves values between H x W x C pixels, planes and floats. It never reads or writes past a caller's memory.
#include "operations.h"

// Floats are made from this many pixels at a time, so that their planes stay in the first-level cache.
enum { CHUNK_PIXELS = 1024 };
// For channels-last floats, each channel's coefficients are repeated to this length.
enum { PATTERN_VALUES = 3 * WIDEST_VECTOR };
typedef struct {
  float scale[PATTERN_VALUES], fine_scale[PATTERN_VALUES], mean[PATTERN_VALUES], std[PATTERN_VALUES];
} Pattern;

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

static void repeat_scalings(const Scaling *scalings, Pattern *pattern) {
  for (int i = 0; i < PATTERN_VALUES; i++) {
    pattern->scale[i] = scalings[i % 3].scale;
    pattern->fine_scale[i] = scalings[i % 3].fine_scale;
    pattern->mean[i] = scalings[i % 3].mean;
    pattern->std[i] = scalings[i % 3].std;
  }
}

static void rgb_to_floats(const uint8_t *restrict values, ptrdiff_t count, const Pattern *restrict pattern,
                          float *restrict out) {
  for (ptrdiff_t first = 0; first < count; first += PATTERN_VALUES) {
    ptrdiff_t length = MIN(PATTERN_VALUES, count - first);
    for (ptrdiff_t i = 0; i < length; i++)
      out[first + i] =
          to_float(values[first + i], pattern->scale[i], pattern->fine_scale[i], pattern->mean[i], pattern->std[i]);
  }
}

// Writes the floats, or with `only_compares` says whether they are there already.
static bool visit_floats(const uint8_t *pixels, ptrdiff_t count, int channels, const Scaling *scalings, bool is_planar,
                         float *floats, bool only_compares) {
  _Alignas(WIDEST_VECTOR) uint8_t planes[3][CHUNK_PIXELS];
  _Alignas(WIDEST_VECTOR) float expected[3 * CHUNK_PIXELS];
  _Alignas(WIDEST_VECTOR) Pattern pattern;
  bool is_interleaved = channels == 3 && !is_planar;
  if (is_interleaved) repeat_scalings(scalings, &pattern);

  for (ptrdiff_t first = 0; first < count; first += CHUNK_PIXELS) {
    ptrdiff_t length = MIN(CHUNK_PIXELS, count - first);
    const uint8_t *chunk = pixels + channels * first;
    if (is_interleaved) {
      float *place = floats + 3 * first;
      rgb_to_floats(chunk, 3 * length, &pattern, only_compares ? expected : place);
      if (only_compares && memcmp(expected, place, 3 * length * sizeof *place)) return false;
      continue;
    }
    if (channels == 3) split_rgb(chunk, length, planes[0], planes[1], planes[2]);
    for (int channel = 0; channel < channels; channel++) {
      float *place = floats + channel * count + first;
      const uint8_t *values = channels == 3 ? planes[channel] : chunk;
      plane_to_floats(values, length, scalings[channel], only_compares ? expected : place);
      if (only_compares && memcmp(expected, place, length * sizeof *place)) return false;
    }
  }
  return true;
}

void lit_to_floats(const uint8_t *pixels, int64_t count, int channels, const Scaling *scalings, bool is_planar,
                   float *floats) {
  visit_floats(pixels, count, channels, scalings, is_planar, floats, false);
}

bool lit_are_floats_of(const uint8_t *pixels, int64_t count, int channels, const Scaling *scalings, bool is_planar,
                       float *floats) {
  return visit_floats(pixels, count, channels, scalings, is_planar, floats, true);
}
