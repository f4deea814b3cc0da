// Filters over neighbouring pixels: sharpness and box blurs to the same bytes as Pillow, and torchvision's Gaussian.
#include "operations.h"

// A box's weights add up to 1 << BOX_BITS.
enum { BOX_BITS = 24 };
// Room before a line, for the pixels that stand in for those beyond the edge.
enum { MARGIN = 2 * WIDEST_VECTOR };
_Static_assert(MOST_BLUR_RADIUS + 1 <= MARGIN, "a box also reads the pixel beyond its radius");

// Pillow's SMOOTH filter, which weighs the centre 5 and its eight neighbours 1.
static void smooth_inner(const uint8_t *restrict above, const uint8_t *restrict row, const uint8_t *restrict below,
                         ptrdiff_t count, uint8_t *restrict out) {
  for (ptrdiff_t i = 0; i < whole_vectors(count); i++) {
    uint16_t outer = (uint16_t)(above[i - 1] + above[i] + above[i + 1] + below[i - 1] + below[i] + below[i + 1]);
    uint16_t sum = (uint16_t)(outer + row[i - 1] + 5 * row[i] + row[i + 1] + 6);
    out[i] = (uint8_t)(sum / 13);
  }
}

// The pixels on the border keep their values.
static void smooth(const uint8_t *plane, ptrdiff_t height, ptrdiff_t width, uint8_t *out) {
  ptrdiff_t last_row = (height - 1) * width;
  smooth_inner(plane + 1, plane + width + 1, plane + 2 * width + 1, last_row - width - 2, out + width + 1);
  memcpy(out, plane, width);
  memcpy(out + last_row, plane + last_row, width);
  for (ptrdiff_t row = width; row < last_row; row += width) {
    out[row] = plane[row];
    out[row + width - 1] = plane[row + width - 1];
  }
}

void adjust_sharpness(const Image *image, float factor, const Image *spare) {
  if (image->height < 3 || image->width < 3) return;
  for (int channel = 0; channel < image->channels; channel++) {
    smooth(image->plane[channel], image->height, image->width, spare->plane[0]);
    blend(spare->plane[0], image->plane[channel], area_of(image), factor);
  }
}

// A box whose radius has a fraction. The two pixels just beyond its whole radius count in part.
typedef struct {
  int radius;
  uint32_t inner_weight, outer_weight;
} BoxFilter;

static BoxFilter make_box(float radius) {
  int whole = (int)radius;
  uint32_t inner_weight = (uint32_t)((1 << BOX_BITS) / (radius * 2 + 1));
  uint32_t outer_weight = ((1 << BOX_BITS) - (2 * whole + 1) * inner_weight) / 2;
  return (BoxFilter){whole, inner_weight, outer_weight};
}

// Filters `count` values whose neighbours lie `step` bytes apart.
INLINE void filter_with_radius(const uint8_t *restrict values, ptrdiff_t step, ptrdiff_t count, BoxFilter box,
                               int radius, uint8_t *restrict out) {
  for (ptrdiff_t first = 0; first < count; first += WIDEST_VECTOR) {
    const uint8_t *centre = values + first;
    uint16_t inner[WIDEST_VECTOR];
    for (int i = 0; i < WIDEST_VECTOR; i++) inner[i] = centre[i];
    for (ptrdiff_t distance = step; distance <= radius * step; distance += step)
      for (int i = 0; i < WIDEST_VECTOR; i++) inner[i] += centre[i - distance] + centre[i + distance];

    ptrdiff_t beyond = (radius + 1) * step;
    for (int i = 0; i < WIDEST_VECTOR; i++) {
      uint16_t outer = (uint16_t)(centre[i - beyond] + centre[i + beyond]);
      uint32_t sum = inner[i] * box.inner_weight + outer * box.outer_weight + (1 << (BOX_BITS - 1));
      out[first + i] = (uint8_t)(sum >> BOX_BITS);
    }
  }
}

static void filter_with_box(const uint8_t *values, ptrdiff_t step, ptrdiff_t count, BoxFilter box, uint8_t *out) {
  switch (box.radius) {
    case 0: filter_with_radius(values, step, count, box, 0, out); break;
    case 1: filter_with_radius(values, step, count, box, 1, out); break;
    default: filter_with_radius(values, step, count, box, box.radius, out);
  }
}

static void copy_rows(const uint8_t *from, ptrdiff_t from_stride, int height, int width, uint8_t *to,
                      ptrdiff_t to_stride) {
  for (ptrdiff_t y = 0; y < height; y++) memcpy(to + y * to_stride, from + y * from_stride, width);
}

// The rows get a gap between them that repeats their ends, so that each pass is one loop over the whole plane.
static bool box_blur_across(uint8_t *plane, int height, int width, BoxFilter box, int passes, Buffer *scratch) {
  int reach = box.radius + 1;
  ptrdiff_t stride = width + 2 * reach;
  ptrdiff_t size = whole_vectors(height * stride) + 2 * MARGIN;
  uint8_t *memory = reserve(scratch, 2 * size);
  if (!memory) return false;
  uint8_t *copies[2] = {memory + MARGIN, memory + size + MARGIN};
  copy_rows(plane, width, height, width, copies[0], stride);
  for (int pass = 0; pass < passes; pass++) {
    uint8_t *from = copies[pass % 2];
    for (int distance = 1; distance <= reach; distance++)
      for (uint8_t *row = from; row < from + height * stride; row += stride) {
        row[-distance] = row[0];
        row[width - 1 + distance] = row[width - 1];
      }
    filter_with_box(from, 1, (height - 1) * stride + width, box, copies[(pass + 1) % 2]);
  }
  copy_rows(copies[passes % 2], stride, height, width, plane, width);
  return true;
}

static bool box_blur_down(uint8_t *plane, int height, int width, BoxFilter box, int passes, Buffer *scratch) {
  int reach = box.radius + 1;
  ptrdiff_t area = (ptrdiff_t)height * width;
  ptrdiff_t margin = whole_vectors((ptrdiff_t)reach * width);
  ptrdiff_t size = whole_vectors(area) + 2 * margin;
  uint8_t *memory = reserve(scratch, 2 * size);
  if (!memory) return false;
  uint8_t *copies[2] = {memory + margin, memory + size + margin};
  memcpy(copies[0], plane, area);
  for (int pass = 0; pass < passes; pass++) {
    uint8_t *from = copies[pass % 2];
    copy_rows(from, 0, reach, width, from - (ptrdiff_t)reach * width, width);
    copy_rows(from + area - width, 0, reach, width, from + area, width);
    filter_with_box(from, width, area, box, pass == passes - 1 ? plane : copies[(pass + 1) % 2]);
  }
  return true;
}

bool box_blur(const Image *image, const BoxBlur *blur, Buffer *scratch) {
  BoxFilter across = make_box(blur->radius[0]);
  BoxFilter down = make_box(blur->radius[1]);
  for (int channel = 0; channel < image->channels; channel++) {
    uint8_t *plane = image->plane[channel];
    if (!box_blur_across(plane, image->height, image->width, across, blur->passes, scratch)) return false;
    if (!box_blur_down(plane, image->height, image->width, down, blur->passes, scratch)) return false;
  }
  return true;
}

// The position within 0 to `last` that a position beyond them mirrors. The edge itself is not repeated.
INLINE int reflected(int position, int last) {
  if (position < 0) return -position;
  return position > last ? 2 * last - position : position;
}

static void gaussian_down(const uint8_t *plane, int height, ptrdiff_t width, int y, const float *weights, int radius,
                          float *restrict line) {
  const uint8_t *restrict centre = plane + y * width;
  for (ptrdiff_t x = 0; x < whole_vectors(width); x++) line[x] = weights[0] * centre[x];
  for (int distance = 1; distance <= radius; distance++) {
    const uint8_t *restrict above = plane + reflected(y - distance, height - 1) * width;
    const uint8_t *restrict below = plane + reflected(y + distance, height - 1) * width;
    float weight = weights[distance];
    for (ptrdiff_t x = 0; x < whole_vectors(width); x++) line[x] += weight * (uint16_t)(above[x] + below[x]);
  }
}

static void gaussian_across(float *restrict line, int width, const float *weights, int radius, float *restrict sums,
                            uint8_t *restrict out) {
  for (int distance = 1; distance <= radius; distance++) {
    line[-distance] = line[distance];
    line[width - 1 + distance] = line[width - 1 - distance];
  }
  for (ptrdiff_t x = 0; x < whole_vectors(width); x++) sums[x] = 0.5f + weights[0] * line[x];
  for (int distance = 1; distance <= radius; distance++) {
    float weight = weights[distance];
    for (ptrdiff_t x = 0; x < whole_vectors(width); x++) sums[x] += weight * (line[x - distance] + line[x + distance]);
  }
  for (ptrdiff_t x = 0; x < whole_vectors(width); x++) out[x] = clamp_to_byte((int32_t)sums[x]);
}

bool gaussian_blur(const Image *image, const GaussianBlur *blur, const Image *out, Buffer *scratch) {
  ptrdiff_t length = whole_vectors(image->width) + 2 * MARGIN;
  float *sums = reserve(scratch, 2 * length * sizeof *sums);
  if (!sums) return false;
  float *line = sums + length + MARGIN;
  memset(line - MARGIN, 0,
         length * sizeof *line);  // the last vector must not turn leftovers, such as NaN, into integers
  for (int channel = 0; channel < image->channels; channel++)
    for (int y = 0; y < image->height; y++) {
      uint8_t *row = out->plane[channel] + (ptrdiff_t)y * image->width;
      gaussian_down(image->plane[channel], image->height, image->width, y, blur->weights[1], blur->radius[1], line);
      gaussian_across(line, image->width, blur->weights[0], blur->radius[0], sums, row);
    }
  return true;
}
