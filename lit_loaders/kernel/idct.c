// The inverse DCT. At full size it gives the bytes of libjpeg's accurate integer method, whose products are multiplied
// out here, so that each is a dot product of two inputs. Each part of a vector works on a block of its own.
#include "jpeg.h"
#include "vector.h"

// The transform takes its inputs in the pairs (0, 4), (2, 6), (1, 3) and (5, 7). So a block is stored as columns 0, 4,
// 2 and 6 of each pair of rows, side by side, and then the same for columns 1, 3, 5 and 7.
const uint8_t IDCT_SLOT[BLOCK] = {0,  32, 16, 8,  48, 4,  34, 20, 40, 17, 1,  49, 12, 50, 2,  36,
                                  18, 42, 21, 33, 24, 9,  56, 5,  51, 10, 52, 6,  38, 22, 44, 19,
                                  35, 28, 41, 25, 57, 13, 58, 3,  53, 14, 54, 46, 23, 37, 26, 43,
                                  29, 59, 11, 60, 7,  55, 39, 30, 45, 27, 61, 15, 62, 47, 31, 63};

// Cosines are times 2^13. The first pass keeps two more bits than the result, which is also 8 times too large.
enum { COLUMN_SHIFT = 13 - 2, ROW_SHIFT = 13 + 2 + 3 };

// The eight outputs, from the four pairs of inputs, with `rounding` added to each.
INLINE void transform(Vector out[8], const Vector in[4], Vector rounding) {
  Vector sum = add32(dot16(in[0], pairs16(8192, 8192)), rounding);
  Vector difference = add32(dot16(in[0], pairs16(8192, -8192)), rounding);
  Vector outer = dot16(in[1], pairs16(10703, 4433)), inner = dot16(in[1], pairs16(4433, -10704));
  Vector even[4] = {add32(sum, outer), add32(difference, inner), subtract32(difference, inner), subtract32(sum, outer)};
  Vector odd[4] = {
      add32(dot16(in[2], pairs16(11363, 9633)), dot16(in[3], pairs16(6437, 2260))),
      add32(dot16(in[2], pairs16(9633, -2259)), dot16(in[3], pairs16(-11362, -6436))),
      add32(dot16(in[2], pairs16(6437, -11362)), dot16(in[3], pairs16(2261, 9633))),
      add32(dot16(in[2], pairs16(2260, -6436)), dot16(in[3], pairs16(9633, -11363))),
  };
  UNROLL
  for (int n = 0; n < 4; n++) out[n] = add32(even[n], odd[n]), out[7 - n] = subtract32(even[n], odd[n]);
}

// Scales the outputs down by 2^shift, and averages neighbours so that `count` are left. That is how a block shrinks.
INLINE void average(Vector values[8], int count, int shift) {
  UNROLL
  for (int n = 0; n < count; n++) {
    Vector sum = values[n * 8 / count];
    UNROLL
    for (int next = 1; next < 8 / count; next++) sum = add32(sum, values[n * 8 / count + next]);
    values[n] = shift32(sum, shift + __builtin_ctz(8 / count));
  }
}

INLINE void transpose32(Vector out[4], const Vector in[4]) {
  Vector a = zip_low32(in[0], in[2]), b = zip_low32(in[1], in[3]);
  Vector c = zip_high32(in[0], in[2]), d = zip_high32(in[1], in[3]);
  out[0] = zip_low32(a, b), out[1] = zip_high32(a, b), out[2] = zip_low32(c, d), out[3] = zip_high32(c, d);
}

// Four columns of four values, as four rows of four bytes.
INLINE Vector as_rows(const Vector columns[4]) {
  static const uint8_t order[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return pick8(narrow16(narrow32(columns[0], columns[1]), narrow32(columns[2], columns[3])), load_repeated(order));
}

// Stores up to four rows of each block, from `top` on. `left` and `right` hold four bytes of each row.
INLINE void store_rows(const Block blocks[PARTS], ptrdiff_t stride, int top, int rows, int width, Vector left,
                       Vector right) {
  Vector pairs[2] = {zip_low32(left, right), zip_high32(left, right)};
  UNROLL
  for (int part = 0; part < PARTS; part++) {
    UNROLL
    for (int row = 0; row < rows; row += 2) {
      uint8_t *out = blocks[part].out + (top + row) * stride, halves[2][8];
      if (width == 8) {
        store_halves(out, out + stride, pairs[row / 2], part);
        continue;
      }
      store_halves(halves[0], halves[1], pairs[row / 2], part);
      memcpy(out, halves[0], width);
      if (rows > 1) memcpy(out + stride, halves[1], width);
    }
  }
}

INLINE void transform_blocks(const Block blocks[PARTS], ptrdiff_t stride, int height, int width) {
  Vector halves[2][8], inputs[4];
  UNROLL
  for (int half = 0; half < 2; half++) {
    UNROLL
    for (int n = 0; n < 4; n += PARTS) {
      int at = 32 * half + 8 * n;
      UNROLL
      for (int part = 0; part < PARTS; part++)
        inputs[n + part] = multiply16(load(blocks[part].coefficients + at), load(blocks[part].quantisers + at));
      transpose_parts(inputs + n);
    }
    transform(halves[half], inputs, repeat32(1 << (COLUMN_SHIFT - 1)));
    average(halves[half], height, COLUMN_SHIFT);
  }
  UNROLL
  for (int part = 0; part < PARTS; part++) {
    UNROLL
    for (int at = 0; at < BLOCK; at += VECTOR_BYTES / 2) store(blocks[part].coefficients + at, repeat32(0));
  }

  UNROLL
  for (int top = 0; top < height; top += 4) {
    Vector rows[4], columns[8];
    UNROLL
    for (int n = 0; n < 4; n++) rows[n] = narrow32(halves[0][top + n], halves[1][top + n]);
    transpose32(inputs, rows);
    transform(columns, inputs, repeat32((128 << ROW_SHIFT) + (1 << (ROW_SHIFT - 1))));
    average(columns, width, ROW_SHIFT);
    store_rows(blocks, stride, top, MIN(4, height), width, as_rows(columns), as_rows(columns + 4));
  }
}

INLINE void transform_all(const Block *blocks, int count, ptrdiff_t stride, int height, int width) {
  for (int first = 0; first < count; first += PARTS) {
    Block together[PARTS];  // the last block fills any spare parts
    UNROLL
    for (int part = 0; part < PARTS; part++) together[part] = blocks[MIN(first + part, count - 1)];
    transform_blocks(together, stride, height, width);
  }
}

void inverse_dct(const Block *blocks, int count, ptrdiff_t stride, int height, int width) {
  // When shrunk, the chroma of 4:2:2 is twice as wide as it is high.
  switch (10 * height + width) {
    case 88: transform_all(blocks, count, stride, 8, 8); break;
    case 48: transform_all(blocks, count, stride, 4, 8); break;
    case 44: transform_all(blocks, count, stride, 4, 4); break;
    case 24: transform_all(blocks, count, stride, 2, 4); break;
    case 22: transform_all(blocks, count, stride, 2, 2); break;
    case 12: transform_all(blocks, count, stride, 1, 2); break;
    default: transform_all(blocks, count, stride, 1, 1);
  }
}
