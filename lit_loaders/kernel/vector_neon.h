// vector.h for NEON.
#include <arm_neon.h>

typedef uint8x16_t Vector;
enum { PARTS = 1 };

INLINE Vector load(const void *from) { return vld1q_u8((const uint8_t *)from); }
INLINE Vector load_widened(const uint8_t *from) { return (Vector)vmovl_u8(vld1_u8(from)); }
INLINE void store(void *to, Vector a) { vst1q_u8((uint8_t *)to, a); }
#include "vector_one_part.h"
INLINE void store_halves(void *low, void *high, Vector a, int part) {
  vst1_u8((uint8_t *)low, vget_low_u8(a));
  vst1_u8((uint8_t *)high, vget_high_u8(a));
}
INLINE Vector repeat32(uint32_t value) { return (Vector)vdupq_n_u32(value); }

#define DEFINE(name, type, result)         \
  INLINE Vector name(Vector x, Vector y) { \
    type a = (type)x, b = (type)y;         \
    return (Vector)(result);               \
  }

DEFINE(add16, uint16x8_t, vaddq_u16(a, b))
DEFINE(add32, uint32x4_t, vaddq_u32(a, b))
DEFINE(subtract16, uint16x8_t, vsubq_u16(a, b))
DEFINE(subtract32, uint32x4_t, vsubq_u32(a, b))
DEFINE(multiply16, uint16x8_t, vmulq_u16(a, b))
DEFINE(scale16, int16x8_t, vqrdmulhq_s16(a, b))
DEFINE(dot16, int16x8_t, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
DEFINE(narrow32, int32x4_t, vqmovn_high_s32(vqmovn_s32(a), b))
DEFINE(narrow16, int16x8_t, vqmovun_high_s16(vqmovun_s16(a), b))
DEFINE(zip_low8, uint8x16_t, vzip1q_u8(a, b))
DEFINE(zip_high8, uint8x16_t, vzip2q_u8(a, b))
DEFINE(zip_low16, uint16x8_t, vzip1q_u16(a, b))
DEFINE(zip_high16, uint16x8_t, vzip2q_u16(a, b))
DEFINE(zip_low32, uint32x4_t, vzip1q_u32(a, b))
DEFINE(zip_high32, uint32x4_t, vzip2q_u32(a, b))
DEFINE(pick8, uint8x16_t, vqtbl1q_u8(a, b))

INLINE Vector shift32(Vector a, int bits) { return (Vector)vshlq_s32((int32x4_t)a, vdupq_n_s32(-bits)); }

INLINE int find_ff(Vector a) {
  uint64_t nibbles = vget_lane_u64((uint64x1_t)vshrn_n_u16((uint16x8_t)vceqq_u8(a, vdupq_n_u8(0xFF)), 4), 0);
  return nibbles ? __builtin_ctzll(nibbles) / 4 : 16;
}

typedef struct {
  uint8x16x4_t quarters[4];
} ByteTable;

INLINE ByteTable load_byte_table(const uint8_t *entries) {
  ByteTable table;
  for (int n = 0; n < 16; n++) table.quarters[n / 4].val[n % 4] = load(entries + 16 * n);
  return table;
}

INLINE Vector look_up8(const ByteTable *table, Vector bytes) {
  Vector result = vqtbl4q_u8(table->quarters[0], bytes);
  UNROLL
  for (int n = 1; n < 4; n++) result = vqtbx4q_u8(result, table->quarters[n], vsubq_u8(bytes, vdupq_n_u8(64 * n)));
  return result;
}
