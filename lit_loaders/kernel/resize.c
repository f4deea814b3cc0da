// Applies the filters as Pillow does: across first, rounded to bytes, and then down.
#include "resize.h"

#include "vector.h"

enum { AHEAD_ROWS = 8 };

bool start_resize(Resize *resize, const Request *request) {
  Filter *down = &resize->down, *across = &resize->across;
  if (!build_filter(down, request, false, &resize->down_buffer)) return false;
  if (!build_filter(across, request, true, &resize->across_buffer)) return false;
  resize->channels = MIN(request->channels, GROUP);
  // Taps of no weight reach beyond the last pixel and the last row, and vectors beyond that.
  resize->narrowed_stride = ((ptrdiff_t)across->length * resize->channels + 16 + 63) & ~63;
  resize->line_stride =
      MAX(resize->narrowed_stride, ((ptrdiff_t)across->stop - across->start + across->taps) * GROUP + 16);
  resize->narrowed = reserve(&resize->narrowed_buffer,
                             ((size_t)down->stop - down->start + down->taps + PARTS) * resize->narrowed_stride);
  resize->lines = reserve(&resize->lines_buffer, PARTS * resize->line_stride);
  return resize->narrowed && resize->lines;
}

// How the bytes of source pixels are put beside their weights, and how those of output pixels are closed up.
typedef struct {
  Vector tap_pairs[2], closing;
  ptrdiff_t pixel_stride;
  int channels;
} Layout;

static Layout make_layout(int pixel_stride, int channel_stride, int channels) {
  uint8_t pairs[2][16], closing[16];
  memset(pairs, PICK_ZERO, sizeof pairs), memset(closing, PICK_ZERO, sizeof closing);
  for (int pixel = 0; pixel < GROUP; pixel++)
    for (int channel = 0; channel < channels; channel++) {
      pairs[pixel / 2][4 * channel + 2 * (pixel % 2)] = (uint8_t)(pixel * pixel_stride + channel * channel_stride);
      closing[pixel * channels + channel] = (uint8_t)(GROUP * pixel + channel);
    }
  return (Layout){{load_repeated(pairs[0]), load_repeated(pairs[1])}, load_repeated(closing), pixel_stride, channels};
}

INLINE Vector as_bytes(const Vector sums[4]) {
  return narrow16(narrow32(shift32(sums[0], WEIGHT_BITS), shift32(sums[1], WEIGHT_BITS)),
                  narrow32(shift32(sums[2], WEIGHT_BITS), shift32(sums[3], WEIGHT_BITS)));
}

// Each part of a vector works on a row of its own, and holds the channels of one output pixel.
INLINE void filter_rows(Filter filter, int taps, Layout layout, const uint8_t *const lines[PARTS], ptrdiff_t ahead,
                        uint8_t *out, ptrdiff_t out_stride) {
  const int16_t *weights = filter.weights;
  for (int x = 0; x < filter.length; x += GROUP, out += GROUP * layout.channels) {
    // Rows of a raw cache come from main memory, and are too short for the processor to foresee. Prefetching whole
    // rows at once would stall it. The address is an integer, because it may lie outside the image.
    uintptr_t offset = (uintptr_t)(ahead + filter.first[x] * layout.pixel_stride);
    UNROLL
    for (int part = 0; part < PARTS; part++) __builtin_prefetch((const void *)((uintptr_t)lines[part] + offset));

    Vector sums[GROUP];
    UNROLL
    for (int n = 0; n < GROUP; n++, weights += taps) {
      ptrdiff_t at = filter.first[x + n] * layout.pixel_stride;
      sums[n] = repeat32(1 << (WEIGHT_BITS - 1));
      for (int tap = 0; tap < taps; tap += GROUP, at += GROUP * layout.pixel_stride) {
        Vector pixels = load_parts(lines, at);
        sums[n] = add32(sums[n], dot16(pick8(pixels, layout.tap_pairs[0]), load_pairs16(weights + tap)));
        if (tap + 2 < taps)
          sums[n] = add32(sums[n], dot16(pick8(pixels, layout.tap_pairs[1]), load_pairs16(weights + tap + 2)));
      }
    }
    store_parts(out, out_stride, pick8(as_bytes(sums), layout.closing));
  }
}

static void copy_pixels(uint8_t *to, int to_stride, const uint8_t *from, ptrdiff_t pixel_stride,
                        ptrdiff_t channel_stride, int count, int channels) {
  if (pixel_stride == to_stride && to_stride == channels && (channel_stride == 1 || channels == 1)) {
    memcpy(to, from, (size_t)count * channels);
    return;
  }
  for (int channel = 0; channel < channels; channel++)
    for (ptrdiff_t x = 0; x < count; x++)
      to[x * to_stride + channel] = from[x * pixel_stride + channel * channel_stride];
}

void resize_across(const Resize *resize, Pixels source, int row, int rows) {
  Filter filter = resize->across;
  int channels = resize->channels, width = filter.stop - filter.start;
  // One load has to hold four pixels. Other rows are copied first, and so are those too near the end to load from.
  ptrdiff_t pixel_bytes = (channels - 1) * source.channel_stride + 1;
  bool is_dense = source.channel_stride >= 0 && source.pixel_stride >= pixel_bytes && source.pixel_stride <= GROUP;
  ptrdiff_t reach = ((ptrdiff_t)width + filter.taps) * source.pixel_stride + 16;
  Layout copied = make_layout(channels, 1, channels);
  Layout in_place = is_dense ? make_layout((int)source.pixel_stride, (int)source.channel_stride, channels) : copied;

  for (int y = 0; y < rows; y += PARTS) {
    const uint8_t *lines[PARTS];
    bool must_copy = !is_dense;
    for (int part = 0; part < PARTS; part++) {
      lines[part] = source.first + MIN(y + part, rows - 1) * source.row_stride;
      must_copy |= source.end - lines[part] < reach;
    }
    for (int part = 0; must_copy && part < PARTS; part++) {
      uint8_t *line = resize->lines + part * resize->line_stride;
      copy_pixels(line, channels, lines[part], source.pixel_stride, source.channel_stride, width, channels);
      lines[part] = line;
    }
    Layout layout = must_copy ? copied : in_place;
    ptrdiff_t ahead = must_copy ? 0 : AHEAD_ROWS * source.row_stride;
    ptrdiff_t stride = resize->narrowed_stride;
    uint8_t *out = resize->narrowed + (row + y) * stride;
    switch (filter.taps) {
      case 2: filter_rows(filter, 2, layout, lines, ahead, out, stride); break;
      case 4: filter_rows(filter, 4, layout, lines, ahead, out, stride); break;
      case 6: filter_rows(filter, 6, layout, lines, ahead, out, stride); break;
      case 8: filter_rows(filter, 8, layout, lines, ahead, out, stride); break;
      default: filter_rows(filter, filter.taps, layout, lines, ahead, out, stride);
    }
  }
}

INLINE void filter_columns(const uint8_t *rows, ptrdiff_t stride, const int16_t *restrict weights, int taps,
                           ptrdiff_t bytes, uint8_t *restrict out) {
  Vector zero = repeat32(0), half = repeat32(1 << (WEIGHT_BITS - 1));
  for (ptrdiff_t x = 0; x < bytes; x += VECTOR_BYTES) {
    Vector sums[4] = {half, half, half, half};
    for (int tap = 0; tap < taps; tap += 2) {
      Vector upper = load(rows + tap * stride + x), lower = load(rows + (tap + 1) * stride + x);
      Vector low = zip_low8(upper, lower), high = zip_high8(upper, lower), pair = load_pairs16(weights + tap);
      sums[0] = add32(sums[0], dot16(zip_low8(low, zero), pair));
      sums[1] = add32(sums[1], dot16(zip_high8(low, zero), pair));
      sums[2] = add32(sums[2], dot16(zip_low8(high, zero), pair));
      sums[3] = add32(sums[3], dot16(zip_high8(high, zero), pair));
    }
    store(out + x, as_bytes(sums));
  }
}

void resize_down(const Resize *resize, uint8_t *out, int pixel_stride) {
  Filter filter = resize->down;
  int width = resize->across.length, channels = resize->channels;
  ptrdiff_t stride = resize->narrowed_stride, bytes = (ptrdiff_t)width * channels;
  // A row's last vector may run over into the next rows, which are written later.
  ptrdiff_t rows_overrun = (-bytes & (VECTOR_BYTES - 1)) ? divide_up(VECTOR_BYTES, (int)MIN(bytes, VECTOR_BYTES)) : 0;
  for (ptrdiff_t y = 0; y < filter.length; y++, out += (ptrdiff_t)width * pixel_stride) {
    const uint8_t *rows = resize->narrowed + filter.first[y] * stride;
    const int16_t *weights = filter.weights + y * filter.taps;
    bool is_direct = pixel_stride == channels && y + rows_overrun < filter.length;
    uint8_t *line = is_direct ? out : resize->lines;
    int taps = filter.taps;
    while (taps > 2 && !weights[taps - 1] && !weights[taps - 2]) taps -= 2;
    switch (taps) {
      case 2: filter_columns(rows, stride, weights, 2, bytes, line); break;
      case 4: filter_columns(rows, stride, weights, 4, bytes, line); break;
      default: filter_columns(rows, stride, weights, taps, bytes, line);
    }
    if (!is_direct) copy_pixels(out, pixel_stride, line, channels, 1, width, channels);
  }
}
