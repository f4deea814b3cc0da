// vector.h for AVX2, and for SSSE3, which has the same operations on one part. The AVX-512 build keeps AVX2's vectors.
#include <immintrin.h>

#ifdef KERNEL_AVX2
#define X86(name) _mm256_##name
typedef __m256i Vector;
enum { PARTS = 2 };

INLINE Vector load(const void *from) { return _mm256_loadu_si256(from); }
INLINE Vector load_widened(const uint8_t *from) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from)); }
INLINE Vector load_parts(const void *first, const void *second) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(first)), _mm_loadu_si128(second), 1);
}
INLINE __m128i part_of(Vector a, int part) { return part ? _mm256_extracti128_si256(a, 1) : _mm256_castsi256_si128(a); }
INLINE void store(void *to, Vector a) { _mm256_storeu_si256(to, a); }
#else
#define X86(name) _mm_##name
typedef __m128i Vector;
enum { PARTS = 1 };

INLINE Vector load(const void *from) { return _mm_loadu_si128(from); }
INLINE Vector load_widened(const uint8_t *from) {
  return _mm_unpacklo_epi8(_mm_loadl_epi64((const void *)from), _mm_setzero_si128());
}
INLINE Vector load_parts(const void *first, const void *second) { return load(first); }
INLINE __m128i part_of(Vector a, int part) { return a; }
INLINE void store(void *to, Vector a) { _mm_storeu_si128(to, a); }
#endif

INLINE void store_parts(void *first, void *second, Vector a) {
  _mm_storeu_si128(first, part_of(a, 0));
  if (PARTS == 2) _mm_storeu_si128(second, part_of(a, 1));
}
INLINE void store_halves(void *low, void *high, Vector a, int part) {
  __m128i chosen = part_of(a, part);
  memcpy(low, &chosen, 8);
  _mm_storeh_pi(high, _mm_castsi128_ps(chosen));
}
INLINE Vector repeat32(uint32_t value) { return X86(set1_epi32)((int32_t)value); }
INLINE int find_ff(Vector a) {
  return __builtin_ctzll((uint32_t)X86(movemask_epi8)(X86(cmpeq_epi8)(a, repeat32(~0u))) | 1ull << sizeof a);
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
  __m512i indices = _mm512_zextsi256_si512(bytes);
  __m512i low = _mm512_permutex2var_epi8(table->quarters[0], indices, table->quarters[1]);
  __m512i high = _mm512_permutex2var_epi8(table->quarters[2], indices, table->quarters[3]);
  return _mm256_blendv_epi8(_mm512_castsi512_si256(low), _mm512_castsi512_si256(high), bytes);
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
      Vector row = load_parts(entries, entries);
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
