// Shifts the hue as torchvision does on a PIL image: to Pillow's 8-bit HSV, around its circle of 256, and back.
//
// Each stage is a loop of its own, so that the stages that need only bytes get vectors of bytes.
#include "operations.h"

// The stages take this many pixels at a time, so that their results stay in the first-level cache.
enum { CHUNK = 8 * WIDEST_VECTOR };

// A colour by its highest, middle and lowest channel. `sector` is its sixth of the circle, from 0 at red.
typedef struct {
  uint8_t high[CHUNK], middle[CHUNK], low[CHUNK], sector[CHUNK];
} Sorted;

static void sort_channels(const uint8_t *restrict reds, const uint8_t *restrict greens, const uint8_t *restrict blues,
                          int count, Sorted *restrict out) {
  for (int i = 0; i < count; i++) {
    uint8_t red = reds[i], green = greens[i], blue = blues[i];
    uint8_t larger = MAX(red, green);
    uint8_t smaller = MIN(red, green);
    uint8_t high = MAX(larger, blue);
    uint8_t capped = MIN(larger, blue);
    out->high[i] = high;
    out->middle[i] = MAX(smaller, capped);
    out->low[i] = MIN(smaller, blue);

    uint8_t if_red = green >= blue ? 0 : 5;
    uint8_t if_green = red > blue ? 1 : 2;
    uint8_t if_blue = green > red ? 3 : 4;
    uint8_t unless_red = green == high ? if_green : if_blue;
    out->sector[i] = red == high ? if_red : unless_red;
  }
}

// floor(255 * share) for a share below 1. A product of floats could round up to the next whole number.
INLINE uint8_t to_byte(float share) {
  uint32_t fixed = (uint32_t)(int32_t)(share * 0x1p31f);
  return (uint8_t)((fixed - ((fixed + 255) >> 8)) >> 23);
}

// Where a hue is a whole number, its rounding errors decide the result. So the floats are rounded where Pillow's are.
static void to_hue_and_saturation(const Sorted *restrict colours, int count, uint8_t *restrict hues,
                                  uint8_t *restrict saturations) {
  for (int i = 0; i < count; i++) {
    uint8_t high = colours->high[i];
    uint8_t range = high - colours->low[i];
    uint8_t drop = high - colours->middle[i];
    uint8_t sector = colours->sector[i];
    // The two sectors beside a secondary colour are measured from it, which is at 1, 3 or -1 and 5.
    int8_t secondary = sector == 5 ? -1 : (int8_t)(sector | 1);
    int16_t signed_drop = sector & 1 ? drop : (int16_t)-drop;
    uint8_t safe_range = MAX(range, 1);
    uint8_t safe_high = MAX(high, 1);

    float turns = (secondary + (float)signed_drop / safe_range) / 6;
    hues[i] = to_byte(turns + (turns < 0 ? 1.0f : 0.0f));
    saturations[i] = (uint8_t)(int32_t)(range * 255.0f / safe_high);
  }
}

// Replaces all of `colours` but the highest channel, which is HSV's value.
static void from_hue_and_saturation(const uint8_t *restrict hues, const uint8_t *restrict saturations, uint8_t shift,
                                    int count, Sorted *restrict colours) {
  for (int i = 0; i < count; i++) {
    uint16_t sixths = (uint16_t)(6 * (uint8_t)(hues[i] + shift));
    uint16_t sector = sixths / 255;
    uint16_t within = (uint16_t)(sixths - 255 * sector);
    uint16_t drop_share = sector & 1 ? within : (uint16_t)(255 - within);
    uint8_t high = colours->high[i];
    uint16_t scaled_range = (uint16_t)(high * saturations[i]);
    colours->low[i] = (uint8_t)(high - (uint16_t)(scaled_range + 127) / 255);
    colours->middle[i] = (uint8_t)(high - (int32_t)((float)scaled_range * drop_share * (1.0f / (255 * 255)) + 0.5f));
    colours->sector[i] = (uint8_t)sector;
  }
}

static void unsort_channels(const Sorted *restrict colours, int count, uint8_t *restrict reds, uint8_t *restrict greens,
                            uint8_t *restrict blues) {
  for (int i = 0; i < count; i++) {
    uint8_t high = colours->high[i], middle = colours->middle[i], low = colours->low[i];
    uint8_t sector = colours->sector[i];  // 6 is a whole turn, and so the same as 0
    uint8_t red = ((sector == 1) | (sector == 4)) ? middle : high;
    uint8_t green = ((sector == 1) | (sector == 2)) ? high : middle;
    uint8_t blue = ((sector == 2) | (sector == 5)) ? middle : low;
    red = ((sector == 2) | (sector == 3)) ? low : red;
    green = ((sector == 4) | (sector == 5)) ? low : green;
    blue = ((sector == 3) | (sector == 4)) ? high : blue;
    reds[i] = red;
    greens[i] = green;
    blues[i] = blue;
  }
}

void shift_hue(const Image *image, uint8_t shift) {
  if (image->channels == 1) return;
  _Alignas(WIDEST_VECTOR) Sorted colours;
  _Alignas(WIDEST_VECTOR) uint8_t hues[CHUNK], saturations[CHUNK];
  for (ptrdiff_t first = 0; first < area_of(image); first += CHUNK) {
    int count = (int)whole_vectors(MIN(CHUNK, area_of(image) - first));
    uint8_t *reds = image->plane[0] + first;
    uint8_t *greens = image->plane[1] + first;
    uint8_t *blues = image->plane[2] + first;
    sort_channels(reds, greens, blues, count, &colours);
    to_hue_and_saturation(&colours, count, hues, saturations);
    from_hue_and_saturation(hues, saturations, shift, count, &colours);
    unsort_channels(&colours, count, reds, greens, blues);
  }
}
