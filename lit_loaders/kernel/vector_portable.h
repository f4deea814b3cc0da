// vector.h in plain C, for any processor.

typedef union {
  uint8_t u8[16];
  int16_t i16[8];
  uint16_t u16[8];
  int32_t i32[4];
  uint32_t u32[4];
} Vector;
enum { PARTS = 1 };

// Defines a function whose result has `element` at each index i.
#define DEFINE(name, parameters, member, element)                                                  \
  INLINE Vector name parameters {                                                                  \
    Vector result;                                                                                 \
    for (size_t i = 0; i < sizeof result / sizeof *result.member; i++) result.member[i] = element; \
    return result;                                                                                 \
  }
#define CLAMP(value, least, most) MIN(MAX(value, least), most)

DEFINE(load, (const void *from), u8, ((const uint8_t *)from)[i])
DEFINE(load_widened, (const uint8_t *from), u16, from[i])
DEFINE(repeat32, (uint32_t value), u32, value)
DEFINE(add16, (Vector a, Vector b), u16, a.u16[i] + b.u16[i])
DEFINE(add32, (Vector a, Vector b), u32, a.u32[i] + b.u32[i])
DEFINE(subtract16, (Vector a, Vector b), u16, a.u16[i] - b.u16[i])
DEFINE(subtract32, (Vector a, Vector b), u32, a.u32[i] - b.u32[i])
DEFINE(multiply16, (Vector a, Vector b), u16, a.i16[i] * b.i16[i])
DEFINE(scale16, (Vector a, Vector b), u16, (a.i16[i] * b.i16[i] + (1 << 14)) >> 15)
DEFINE(dot16, (Vector a, Vector b), u32,
       (uint32_t)(a.i16[2 * i] * b.i16[2 * i]) + (uint32_t)(a.i16[2 * i + 1] * b.i16[2 * i + 1]))
DEFINE(shift32, (Vector a, int bits), i32, a.i32[i] >> bits)
DEFINE(narrow32, (Vector a, Vector b), i16, CLAMP((i < 4 ? a : b).i32[i % 4], INT16_MIN, INT16_MAX))
DEFINE(narrow16, (Vector a, Vector b), u8, CLAMP((i < 8 ? a : b).i16[i % 8], 0, UINT8_MAX))
DEFINE(zip_low8, (Vector a, Vector b), u8, (i % 2 ? b : a).u8[i / 2])
DEFINE(zip_high8, (Vector a, Vector b), u8, (i % 2 ? b : a).u8[i / 2 + 8])
DEFINE(zip_low16, (Vector a, Vector b), u16, (i % 2 ? b : a).u16[i / 2])
DEFINE(zip_high16, (Vector a, Vector b), u16, (i % 2 ? b : a).u16[i / 2 + 4])
DEFINE(zip_low32, (Vector a, Vector b), u32, (i % 2 ? b : a).u32[i / 2])
DEFINE(zip_high32, (Vector a, Vector b), u32, (i % 2 ? b : a).u32[i / 2 + 2])
DEFINE(pick8, (Vector a, Vector indices), u8, indices.u8[i] < 16 ? a.u8[indices.u8[i]] : 0)

INLINE void store(void *to, Vector a) { memcpy(to, &a, sizeof a); }
#include "vector_one_part.h"
INLINE void store_halves(void *low, void *high, Vector a, int part) {
  memcpy(low, a.u8, 8);
  memcpy(high, a.u8 + 8, 8);
}
INLINE int find_ff(Vector a) {
  int index = 0;
  while (index < 16 && a.u8[index] != 0xFF) index++;
  return index;
}

typedef const uint8_t *ByteTable;

INLINE ByteTable load_byte_table(const uint8_t *entries) { return entries; }
DEFINE(look_up8, (const ByteTable *table, Vector bytes), u8, (*table)[bytes.u8[i]])
