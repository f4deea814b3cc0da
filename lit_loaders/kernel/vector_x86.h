// vector.h for AVX-512, AVX2 and SSSE3, which have the same operations on four parts, two parts and one.
#include <immintrin.h>

INLINE __m128i load_part(const uint8_t *from) { return _mm_loadu_si128((const void *)from); }

#if defined(KERNEL_AVX512)
#define X86(name) _mm512_##name
typedef __m512i Vector;
enum { PARTS = 4 };

INLINE Vector load(const void *from) { return _mm512_loadu_si512(from); }
INLINE Vector load_widened(const uint8_t *from) { return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)from)); }
INLINE Vector load_repeated(const void *from) { return _mm512_broadcast_i32x4(load_part(from)); }
INLINE Vector load_parts(const uint8_t *const starts[PARTS], ptrdiff_t offset) {
  Vector parts = _mm512_castsi128_si512(load_part(starts[0] + offset));
  parts = _mm512_inserti32x4(parts, load_part(starts[1] + offset), 1);
  parts = _mm512_inserti32x4(parts, load_part(starts[2] + offset), 2);
  return _mm512_inserti32x4(parts, load_part(starts[3] + offset), 3);
}
INLINE __m128i part_of(Vector a, int part) {
  switch (part) {
    case 0: return _mm512_castsi512_si128(a);
    case 1: return _mm512_extracti32x4_epi32(a, 1);
    case 2: return _mm512_extracti32x4_epi32(a, 2);
    default: return _mm512_extracti32x4_epi32(a, 3);
  }
}
INLINE void transpose_parts(Vector v[PARTS]) {
  Vector low01 = _mm512_shuffle_i32x4(v[0], v[1], 0x44), high01 = _mm512_shuffle_i32x4(v[0], v[1], 0xEE);
  Vector low23 = _mm512_shuffle_i32x4(v[2], v[3], 0x44), high23 = _mm512_shuffle_i32x4(v[2], v[3], 0xEE);
  v[0] = _mm512_shuffle_i32x4(low01, low23, 0x88);
  v[1] = _mm512_shuffle_i32x4(low01, low23, 0xDD);
  v[2] = _mm512_shuffle_i32x4(high01, high23, 0x88);
  v[3] = _mm512_shuffle_i32x4(high01, high23, 0xDD);
}
INLINE void store(void *to, Vector a) { _mm512_storeu_si512(to, a); }
INLINE uint64_t mark_ff(Vector a) { return _mm512_cmpeq_epi8_mask(a, _mm512_set1_epi8(-1)); }
#elif defined(KERNEL_AVX2)
#define X86(name) _mm256_##name
typedef __m256i Vector;
enum { PARTS = 2 };

INLINE Vector load(const void *from) { return _mm256_loadu_si256(from); }
INLINE Vector load_widened(const uint8_t *from) { return _mm256_cvtepu8_epi16(load_part(from)); }
INLINE Vector load_repeated(const void *from) { return _mm256_broadcastsi128_si256(load_part(from)); }
INLINE Vector load_parts(const uint8_t *const starts[PARTS], ptrdiff_t offset) {
  Vector first = _mm256_castsi128_si256(load_part(starts[0] + offset));
  return _mm256_inserti128_si256(first, load_part(starts[1] + offset), 1);
}
INLINE __m128i part_of(Vector a, int part) { return part ? _mm256_extracti128_si256(a, 1) : _mm256_castsi256_si128(a); }
INLINE void transpose_parts(Vector v[PARTS]) {
  Vector lows = _mm256_permute2x128_si256(v[0], v[1], 0x20);
  v[1] = _mm256_permute2x128_si256(v[0], v[1], 0x31);
  v[0] = lows;
}
INLINE void store(void *to, Vector a) { _mm256_storeu_si256(to, a); }
INLINE uint64_t mark_ff(Vector a) { return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(a, _mm256_set1_epi8(-1))); }
#else
#define X86(name) _mm_##name
typedef __m128i Vector;
enum { PARTS = 1 };

INLINE Vector load(const void *from) { return load_part(from); }
INLINE Vector load_widened(const uint8_t *from) {
  return _mm_unpacklo_epi8(_mm_loadl_epi64((const void *)from), _mm_setzero_si128());
}
INLINE __m128i part_of(Vector a, int part) { return a; }
INLINE void store(void *to, Vector a) { _mm_storeu_si128(to, a); }
INLINE uint64_t mark_ff(Vector a) { return (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(a, _mm_set1_epi8(-1))); }
#include "vector_one_part.h"
#endif

#ifdef KERNEL_AVX2
INLINE void store_parts(uint8_t *first, ptrdiff_t stride, Vector a) {
  UNROLL
  for (int part = 0; part < PARTS; part++) _mm_storeu_si128((void *)(first + part * stride), part_of(a, part));
}
#endif
INLINE void store_halves(void *low, void *high, Vector a, int part) {
  __m128i chosen = part_of(a, part);
  memcpy(low, &chosen, 8);
  _mm_storeh_pi(high, _mm_castsi128_ps(chosen));
}
INLINE Vector repeat32(uint32_t value) { return X86(set1_epi32)((int32_t)value); }
INLINE int find_ff(Vector a) {
  uint64_t marks = mark_ff(a);
  return marks ? __builtin_ctzll(marks) : (int)sizeof a;
}

#define add16 X86(add_epi16)
#define add32 X86(add_epi32)
#define subtract16 X86(sub_epi16)
#define subtract32 X86(sub_epi32)
#define multiply16 X86(mullo_epi16)
#define scale16 X86(mulhrs_epi16)
#define dot16 X86(madd_epi16)
#define shift32 X86(srai_epi32)
#define narrow32 X86(packs_epi32)
#define narrow16 X86(packus_epi16)
#define zip_low8 X86(unpacklo_epi8)
#define zip_high8 X86(unpackhi_epi8)
#define zip_low16 X86(unpacklo_epi16)
#define zip_high16 X86(unpackhi_epi16)
#define zip_low32 X86(unpacklo_epi32)
#define zip_high32 X86(unpackhi_epi32)
#define pick8 X86(shuffle_epi8)

#ifdef KERNEL_AVX512
typedef struct {
  __m512i quarters[4];
} ByteTable;

INLINE ByteTable load_byte_table(const uint8_t *entries) {
  ByteTable table;
  for (int n = 0; n < 4; n++) table.quarters[n] = _mm512_loadu_si512(entries + 64 * n);
  return table;
}

INLINE Vector look_up8(const ByteTable *table, Vector bytes) {
  Vector low = _mm512_permutex2var_epi8(table->quarters[0], bytes, table->quarters[1]);
  Vector high = _mm512_permutex2var_epi8(table->quarters[2], bytes, table->quarters[3]);
  return _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), low, high);
}
#else
// Each half of the table is eight rows of 16 entries. A row is stored as its difference from the row before it.
typedef struct {
  Vector rows[2][8];
} ByteTable;

INLINE ByteTable load_byte_table(const uint8_t *entries) {
  ByteTable table;
  for (int half = 0; half < 2; half++) {
    Vector before = repeat32(0);
    for (int n = 0; n < 8; n++, entries += 16) {
      Vector row = load_repeated(entries);
      table.rows[half][n] = X86(sub_epi8)(row, before);
      before = row;
    }
  }
  return table;
}

// A negative index picks zero. So as the index steps down by 16, a byte adds up the differences as far as its own row.
INLINE Vector look_up8(const ByteTable *table, Vector bytes) {
  Vector result = repeat32(0);
  UNROLL
  for (int half = 0; half < 2; half++) {
    Vector indices = X86(add_epi8)(bytes, X86(set1_epi8)(half ? -128 : 0));
    UNROLL
    for (int n = 0; n < 8; n++) {
      result = X86(add_epi8)(result, pick8(table->rows[half][n], indices));
      indices = X86(subs_epi8)(indices, X86(set1_epi8)(16));
    }
  }
  return result;
}
#endif
