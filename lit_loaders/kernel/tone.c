// Lookup tables, histograms, grey, brightness, contrast and saturation, to the same bytes as Pillow.
#include "operations.h"
#include "vector.h"

// The sum of this many bytes fits in 32 bits.
enum { SUM_CHUNK = 1 << 16 };

static void look_up_plane(uint8_t *values, ptrdiff_t count, const uint8_t *entries) {
  ByteTable table = load_byte_table(entries);
  for (ptrdiff_t i = 0; i < count; i += VECTOR_BYTES) store(values + i, look_up8(&table, load(values + i)));
}

void look_up(const Image *image, const uint8_t tables[3][256]) {
  for (int channel = 0; channel < image->channels; channel++)
    look_up_plane(image->plane[channel], area_of(image), tables[channel]);
}

void lit_histogram(const uint8_t *values, int64_t count, int channels, uint32_t *counts) {
  // Neighbours often have one value, so they are counted apart, and no increment has to wait for the one before.
  enum { WAYS = 6 };
  uint32_t partial[WAYS][256] = {0};
  int64_t total = count * channels;
  int64_t i = 0;
  for (; i + WAYS <= total; i += WAYS) {
    UNROLL
    for (int way = 0; way < WAYS; way++) partial[way][values[i + way]]++;
  }
  for (; i < total; i++) partial[i % WAYS][values[i]]++;

  memset(counts, 0, channels * sizeof *partial);
  for (int way = 0; way < WAYS; way++)
    for (int value = 0; value < 256; value++) counts[way % channels * 256 + value] += partial[way][value];
}

// ITU-R 601 luma, with weights that add up to 2^16.
static void rgb_to_grey(const uint8_t *restrict red, const uint8_t *restrict green, const uint8_t *restrict blue,
                        ptrdiff_t count, uint8_t *restrict grey) {
  for (ptrdiff_t i = 0; i < whole_vectors(count); i++)
    grey[i] = (uint8_t)((red[i] * 19595u + green[i] * 38470u + blue[i] * 7471u + 0x8000) >> 16);
}

void write_grey(const Image *image, uint8_t *grey) {
  if (image->channels == 1)
    memcpy(grey, image->plane[0], area_of(image));
  else
    rgb_to_grey(image->plane[0], image->plane[1], image->plane[2], area_of(image), grey);
}

void blend(const uint8_t *restrict base, uint8_t *restrict values, ptrdiff_t count, float factor) {
  for (ptrdiff_t i = 0; i < whole_vectors(count); i++) {
    float from = base[i];
    values[i] = clamp_to_byte((int32_t)(from + factor * (values[i] - from)));
  }
}

// A blend with one level has only 256 different results, so it is a lookup.
static void blend_with_level(const Image *image, uint8_t level, float factor) {
  uint8_t base[256], table[256];
  for (int value = 0; value < 256; value++) {
    base[value] = level;
    table[value] = (uint8_t)value;
  }
  blend(base, table, 256, factor);
  for (int channel = 0; channel < image->channels; channel++)
    look_up_plane(image->plane[channel], area_of(image), table);
}

static uint8_t rounded_mean(const uint8_t *values, ptrdiff_t count) {
  int64_t total = 0;
  for (ptrdiff_t first = 0; first < count; first += SUM_CHUNK) {
    uint32_t sum = 0;
    for (ptrdiff_t i = first; i < MIN(first + SUM_CHUNK, count); i++) sum += values[i];
    total += sum;
  }
  return (uint8_t)((2 * total + count) / (2 * count));
}

void adjust_brightness(const Image *image, float factor) { blend_with_level(image, 0, factor); }

void adjust_contrast(const Image *image, float factor, uint8_t *grey) {
  write_grey(image, grey);
  blend_with_level(image, rounded_mean(grey, area_of(image)), factor);
}

void adjust_saturation(const Image *image, float factor, uint8_t *grey) {
  write_grey(image, grey);
  for (int channel = 0; channel < image->channels; channel++)
    blend(grey, image->plane[channel], area_of(image), factor);
}
