// Upsamples chroma and converts YCbCr to RGB, to the same bytes as libjpeg.
#include "jpeg.h"
#include "vector.h"

// Loops take a whole number of vectors, so that the compiler adds no slow loop for the rest.
static int whole_vectors(int count) { return (count + VECTOR_BYTES / 2 - 1) & -(VECTOR_BYTES / 2); }

// libjpeg's "fancy" upsampling: three parts of the nearer sample and one of the farther, down and then across. It
// writes two pixels for each of `count` samples, and repeats the sample at an edge of the image.
static void upsample(const uint8_t *restrict near, const uint8_t *restrict far, int count, bool at_left, bool at_right,
                     const uint16_t rounding[2], uint16_t *restrict sums, uint16_t *restrict out) {
  for (int x = 0; x < whole_vectors(count + 2); x++) sums[x] = (uint16_t)(3 * near[x - 1] + far[x - 1]);
  if (at_left) sums[0] = sums[1];
  if (at_right) sums[count + 1] = sums[count];
  uint16_t even_rounding = rounding[0], odd_rounding = rounding[1];
  for (int x = 0; x < whole_vectors(count); x++) {
    uint16_t even = (uint16_t)(3 * sums[x + 1] + sums[x] + even_rounding);
    uint16_t odd = (uint16_t)(3 * sums[x + 1] + sums[x + 2] + odd_rounding);
    out[x] = (uint16_t)(even >> 4 | odd >> 4 << 8);
  }
}

// R = Y + 1.402 Cr, G = Y - 0.344 Cb - 0.714 Cr and B = Y + 1.772 Cb, with constants that round as libjpeg's tables do.
static void convert_row(const uint8_t *lumas, const uint8_t *blues, const uint8_t *reds, int width, uint8_t *out) {
  Vector centre = repeat16(128), to_green = pairs16(-22554, 65536 - 46802), half = repeat32(1 << 15);
  for (int x = 0; x < width; x += VECTOR_BYTES / 2, out += 2 * VECTOR_BYTES) {
    Vector y = load_widened(lumas + x);
    Vector cb = subtract16(load_widened(blues + x), centre), cr = subtract16(load_widened(reds + x), centre);
    Vector red = add16(add16(y, cr), scale16(cr, repeat16(13173)));
    Vector blue = add16(add16(y, cb), scale16(cb, repeat16(25297)));
    Vector green = add16(subtract16(y, cr), narrow32(shift32(add32(dot16(zip_low16(cb, cr), to_green), half), 16),
                                                     shift32(add32(dot16(zip_high16(cb, cr), to_green), half), 16)));
    Vector red_blue = narrow16(red, blue), greens = narrow16(green, green);
    Vector front = zip_low8(red_blue, greens), back = zip_high8(red_blue, greens);
    store_parts(out, 32, zip_low16(front, back));
    store_parts(out + 16, 32, zip_high16(front, back));
  }
}

void convert_colour(const Frame *frame, const Planes *planes, int shrink, Box box, uint8_t *out, ptrdiff_t stride,
                    uint8_t *line) {
  static const uint16_t roundings[2][2] = {{4, 8}, {8, 7}};  // for 4:2:2 and 4:2:0
  int width = box.right - box.left, samples = divide_up(width, 2), room = whole_vectors(samples + 2);
  int top = planes->mcus.top * frame->luma_down * planes->block_height[0];
  int left = planes->mcus.left * frame->luma_across * planes->block_width[0];
  for (int y = box.top; y < box.bottom; y++, out += stride) {
    const uint8_t *chroma[2];
    for (int n = 0; n < 2; n++) {
      const uint8_t *plane = planes->first[1 + n];
      if (frame->luma_across == 1 || shrink > 1) {
        chroma[n] = plane + (y - top) * planes->stride[1] + box.left - left;
        continue;
      }
      int near = y / frame->luma_down, far = near;
      if (frame->luma_down == 2) far = y % 2 ? MIN(near + 1, (frame->height - 1) / 2) : MAX(near - 1, 0);
      plane += (box.left - left) / 2;
      uint16_t *sums = (uint16_t *)line, *upsampled = sums + (1 + n) * room;
      upsample(plane + (near - top / frame->luma_down) * planes->stride[1],
               plane + (far - top / frame->luma_down) * planes->stride[1], samples, box.left == 0,
               box.left + 2 * samples >= frame->width, roundings[frame->luma_down - 1], sums, upsampled);
      chroma[n] = (const uint8_t *)upsampled;
    }
    convert_row(planes->first[0] + (y - top) * planes->stride[0] + box.left - left, chroma[0], chroma[1], width, out);
  }
}
