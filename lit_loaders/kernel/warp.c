// Affine transforms, as in Pillow's Image.transform: rotation, shear, translation and scaling.
//
// The nearest filter gives Pillow's bytes. The other two work in fixed point where Pillow has doubles, and truncate as
// it does.
#include "operations.h"
#include "vector.h"

// Positions are rounded to 1 / PHASES of a pixel, and each phase's weights add up to 1 << WEIGHT_BITS.
enum { PHASE_BITS = 10, PHASES = 1 << PHASE_BITS, WEIGHT_BITS = 14, MOST_TAPS = 4 };
// After the filter across, values keep this many bits of their fraction, which just fits bicubic's range in 16 bits.
enum { KEPT_BITS = 6 };
// The source's edges are repeated this far, which is the reach of the bicubic filter.
enum { PADDING = 2 };

// The source with four bytes a pixel, so that one load gets a row of taps. Below it lies a square of the fill colour,
// which outputs beyond the source read instead. So no loop has a branch.
typedef struct {
  uint32_t *pixels;
  int32_t stride, fill_at;
} Padded;

// One coordinate of the source, as a function of the output's: (of_column[x] + of_row[y]) + constant.
typedef struct {
  double *of_column, *of_row;
  double constant;
} Coordinate;

// For each output of a row: its first tap in the padded source, and its phases.
typedef struct {
  int32_t *at, *phase_across, *phase_down;
} Taps;

static void pack_row(const uint8_t *restrict red, const uint8_t *restrict green, const uint8_t *restrict blue,
                     int width, uint32_t *restrict out) {
  for (int x = 0; x < width; x++) out[x] = red[x] | green[x] << 8 | blue[x] << 16;
  for (int distance = 1; distance <= PADDING; distance++) {
    out[-distance] = out[0];
    out[width - 1 + distance] = out[width - 1];
  }
}

static void pad(const Image *image, const uint8_t fill[4], Padded padded) {
  int last_plane = image->channels - 1;
  for (int y = -PADDING; y < image->height + PADDING; y++) {
    ptrdiff_t at = (ptrdiff_t)MIN(MAX(y, 0), image->height - 1) * image->width;
    uint32_t *row = padded.pixels + (y + PADDING) * padded.stride + PADDING;
    pack_row(image->plane[0] + at, image->plane[last_plane / 2] + at, image->plane[last_plane] + at, image->width, row);
  }
  for (int y = 0; y < MOST_TAPS; y++)
    for (int x = 0; x < MOST_TAPS; x++) memcpy(padded.pixels + padded.fill_at + y * padded.stride + x, fill, 4);
}

static void fill_multiples(double *values, ptrdiff_t count, double factor, double offset) {
  for (int i = 0; i < count; i++) values[i] = factor * (i + offset);
}

static void fill_running_sums(double *values, ptrdiff_t count, double first, double step) {
  for (ptrdiff_t i = 0; i < count; i++, first += step) values[i] = first;
}

// Rounds to 16 bits of fraction. A value that is too large for that lies far outside the source, and stays as it is.
static double to_fixed_point(double value) {
  double scaled = value * 65536 + 0.5;
  if (!(scaled > -0x1p40 && scaled < 0x1p40)) return value;
  double truncated = (double)(int64_t)scaled;
  return (truncated - (truncated > scaled)) / 65536;
}

// With the nearest filter, a rounding error can choose another pixel. So each of Pillow's three ways is followed.
// `row` is one row of the matrix, and `axis` is 0 for the source's x and 1 for its y.
static void lay_out_coordinate(Coordinate *coordinate, const Warp *settings, int axis) {
  const double *row = settings->matrix + 3 * axis;
  ptrdiff_t columns = whole_vectors(settings->width);
  bool only_scales = settings->matrix[1] == 0 && settings->matrix[3] == 0;
  if (settings->filter != NEAREST) {
    fill_multiples(coordinate->of_column, columns, row[0], 0.5);
    fill_multiples(coordinate->of_row, settings->height, row[1], 0.5);
    coordinate->constant = row[2];
  } else if (only_scales) {
    double first = row[2] + row[axis] * 0.5;
    fill_running_sums(coordinate->of_column, columns, axis == 0 ? first : 0, row[0]);
    fill_running_sums(coordinate->of_row, settings->height, axis == 1 ? first : 0, row[1]);
    coordinate->constant = 0;
  } else {
    fill_multiples(coordinate->of_column, columns, to_fixed_point(row[0]), 0);
    fill_multiples(coordinate->of_row, settings->height, to_fixed_point(row[1]), 0);
    coordinate->constant = to_fixed_point(row[2] + row[0] * 0.5 + row[1] * 0.5);
  }
}

// Writes a row's positions along one axis, in phases and plus `bias`. A position outside the source becomes -1.
static void find_positions(const Coordinate *coordinate, int y, ptrdiff_t count, double side, double bias,
                           int32_t *restrict positions) {
  const double *restrict of_column = coordinate->of_column;
  double of_row = coordinate->of_row[y];
  double constant = coordinate->constant;
  for (ptrdiff_t x = 0; x < count; x++) {
    double position = of_column[x] + of_row + constant;
    double in_phases = position * PHASES + bias;
    bool is_inside = (position >= 0) & (position < side);
    positions[x] = (int32_t)(is_inside ? in_phases : -1);
  }
}

// Splits the positions in `across` and `down` into a first tap, and the phases that they then hold.
static void find_taps(int32_t *restrict across, int32_t *restrict down, ptrdiff_t count, Padded padded, int32_t corner,
                      int32_t *restrict at) {
  for (ptrdiff_t x = 0; x < count; x++) {
    int32_t inside = corner + (down[x] >> PHASE_BITS) * padded.stride + (across[x] >> PHASE_BITS);
    at[x] = (across[x] | down[x]) < 0 ? padded.fill_at : inside;
    across[x] &= PHASES - 1;
    down[x] &= PHASES - 1;
  }
}

INLINE int16_t to_weight(float share) {
  return (int16_t)((int32_t)(share * (1 << WEIGHT_BITS) + ((1 << WEIGHT_BITS) + 0.5f)) - (1 << WEIGHT_BITS));
}

// One weight of each phase makes up the rest, so that a flat area keeps its value exactly.
static void make_weights(int filter, int16_t weights[PHASES][MOST_TAPS]) {
  if (filter == BILINEAR) {
    for (int phase = 0; phase < PHASES; phase++) {
      weights[phase][1] = (int16_t)(phase << (WEIGHT_BITS - PHASE_BITS));
      weights[phase][0] = (int16_t)((1 << WEIGHT_BITS) - weights[phase][1]);
      weights[phase][2] = weights[phase][3] = 0;
    }
    return;
  }
  // Pillow's transforms use the cubic with a = -1, unlike its resize.
  for (int phase = 0; phase < PHASES; phase++) {
    float past = (float)phase / PHASES;
    float rest = 1 - past;
    int16_t first = to_weight(-past * rest * rest);
    int16_t third = to_weight(past * (1 + past * rest));
    int16_t fourth = to_weight(-past * past * rest);
    weights[phase][0] = first;
    weights[phase][1] = (int16_t)((1 << WEIGHT_BITS) - first - third - fourth);
    weights[phase][2] = third;
    weights[phase][3] = fourth;
  }
}

// The channels of output `x` in the first part, of output `x + 4` in the second, and so on.
INLINE Vector interpolate(Padded padded, Taps taps, ptrdiff_t x, int16_t weights[PHASES][MOST_TAPS], int count) {
  enum { Z = PICK_ZERO };
  static const uint8_t pixel_pairs[2][16] = {{0, Z, 4, Z, 1, Z, 5, Z, 2, Z, 6, Z, Z, Z, Z, Z},
                                             {8, Z, 12, Z, 9, Z, 13, Z, 10, Z, 14, Z, Z, Z, Z, Z}};
  static const uint8_t weight_pairs[2][16] = {{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3},
                                              {4, 5, 6, 7, 4, 5, 6, 7, 4, 5, 6, 7, 4, 5, 6, 7}};
  const uint8_t *corners[PARTS], *across_weights[PARTS], *down_weights[PARTS];
  UNROLL
  for (int part = 0; part < PARTS; part++) {
    corners[part] = (const uint8_t *)(padded.pixels + taps.at[x + 4 * part]);
    across_weights[part] = (const uint8_t *)weights[taps.phase_across[x + 4 * part]];
    down_weights[part] = (const uint8_t *)weights[taps.phase_down[x + 4 * part]];
  }
  Vector across = load_parts(across_weights, 0);
  Vector down = load_parts(down_weights, 0);

  Vector rows[MOST_TAPS];
  UNROLL
  for (int row = 0; row < count; row++) {
    Vector pixels = load_parts(corners, row * padded.stride * (ptrdiff_t)sizeof *padded.pixels);
    Vector sum = repeat32(1 << (WEIGHT_BITS - KEPT_BITS - 1));
    UNROLL
    for (int pair = 0; pair < count / 2; pair++) {
      Vector values = pick8(pixels, load_repeated(pixel_pairs[pair]));
      sum = add32(sum, dot16(values, pick8(across, load_repeated(weight_pairs[pair]))));
    }
    rows[row] = shift32(sum, WEIGHT_BITS - KEPT_BITS);
  }

  Vector even_rows = narrow32(rows[0], rows[count - 2]);
  Vector odd_rows = narrow32(rows[1], rows[count - 1]);
  Vector sum = dot16(zip_low16(even_rows, odd_rows), pick8(down, load_repeated(weight_pairs[0])));
  if (count == 4) sum = add32(sum, dot16(zip_high16(even_rows, odd_rows), pick8(down, load_repeated(weight_pairs[1]))));
  return shift32(sum, WEIGHT_BITS + KEPT_BITS);
}

INLINE void interpolate_row(Padded padded, Taps taps, int width, int16_t weights[PHASES][MOST_TAPS], int count,
                            uint32_t *out) {
  for (ptrdiff_t x = 0; x < width; x += 4 * PARTS) {
    Vector outputs[4];
    UNROLL
    for (int n = 0; n < 4; n++) outputs[n] = interpolate(padded, taps, x + n, weights, count);
    store(out + x, narrow16(narrow32(outputs[0], outputs[1]), narrow32(outputs[2], outputs[3])));
  }
}

static void pick_row(const uint32_t *restrict pixels, const int32_t *restrict at, int width, uint32_t *restrict out) {
  for (int x = 0; x < width; x++) out[x] = pixels[at[x]];
}

static void unpack_row(const uint32_t *restrict pixels, int width, uint8_t *restrict red, uint8_t *restrict green,
                       uint8_t *restrict blue) {
  for (ptrdiff_t x = 0; x < whole_vectors(width); x++) {
    red[x] = (uint8_t)pixels[x];
    green[x] = (uint8_t)(pixels[x] >> 8);
    blue[x] = (uint8_t)(pixels[x] >> 16);
  }
}

bool warp(const Image *image, const Warp *settings, const Image *out, Buffer *scratch) {
  ptrdiff_t columns = whole_vectors(out->width);
  ptrdiff_t rows = whole_vectors(out->height);
  Padded padded = {.stride = image->width + 2 * PADDING};
  padded.fill_at = (image->height + 2 * PADDING) * padded.stride;
  size_t integers = 4 * columns + padded.fill_at + MOST_TAPS * padded.stride;
  double *doubles = reserve(scratch, 2 * (columns + rows) * sizeof(double) + integers * sizeof(int32_t));
  if (!doubles) return false;

  Coordinate across = {doubles, doubles + columns, 0};
  Coordinate down = {doubles + columns + rows, doubles + 2 * columns + rows, 0};
  int32_t *first_integer = (int32_t *)(doubles + 2 * (columns + rows));
  Taps taps = {first_integer, first_integer + columns, first_integer + 2 * columns};
  uint32_t *line = (uint32_t *)first_integer + 3 * columns;
  padded.pixels = line + columns;
  pad(image, settings->fill, padded);
  lay_out_coordinate(&across, settings, 0);
  lay_out_coordinate(&down, settings, 1);

  // A filter's position is measured from the centre of the pixel before the first, and rounded to the nearest phase.
  int16_t weights[PHASES + 1][MOST_TAPS] = {0};  // a load takes the next phase too
  double bias = 0;
  int first_tap = PADDING;
  if (settings->filter != NEAREST) {
    make_weights(settings->filter, weights);
    bias = PHASES / 2 + 0.5;
    first_tap -= settings->filter == BILINEAR ? 1 : 2;
  }

  for (int y = 0; y < out->height; y++) {
    find_positions(&across, y, columns, image->width, bias, taps.phase_across);
    find_positions(&down, y, columns, image->height, bias, taps.phase_down);
    find_taps(taps.phase_across, taps.phase_down, columns, padded, first_tap * (padded.stride + 1), taps.at);
    switch (settings->filter) {
      case NEAREST: pick_row(padded.pixels, taps.at, out->width, line); break;
      case BILINEAR: interpolate_row(padded, taps, out->width, weights, 2, line); break;
      default: interpolate_row(padded, taps, out->width, weights, 4, line);
    }
    ptrdiff_t at = (ptrdiff_t)y * out->width;
    unpack_row(line, out->width, out->plane[0] + at, out->plane[1] + at, out->plane[2] + at);
  }
  return true;
}
