// vector.h for AVX2.
#include <immintrin.h>

typedef __m256i Vector;
enum { PARTS = 2 };

INLINE Vector load(const void *from) { return _mm256_loadu_si256(from); }
INLINE Vector load_widened(const uint8_t *from) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from)); }
INLINE Vector load_parts(const void *first, const void *second) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(first)), _mm_loadu_si128(second), 1);
}
INLINE void store(void *to, Vector a) { _mm256_storeu_si256(to, a); }
INLINE void store_parts(void *first, void *second, Vector a) {
  _mm_storeu_si128(first, _mm256_castsi256_si128(a));
  _mm_storeu_si128(second, _mm256_extracti128_si256(a, 1));
}
INLINE void store_halves(void *low, void *high, Vector a, int part) {
  __m128i chosen = part ? _mm256_extracti128_si256(a, 1) : _mm256_castsi256_si128(a);
  memcpy(low, &chosen, 8);
  _mm_storeh_pi(high, _mm_castsi128_ps(chosen));
}
INLINE Vector repeat32(uint32_t value) { return _mm256_set1_epi32((int32_t)value); }

#define add16 _mm256_add_epi16
#define add32 _mm256_add_epi32
#define subtract16 _mm256_sub_epi16
#define subtract32 _mm256_sub_epi32
#define multiply16 _mm256_mullo_epi16
#define scale16 _mm256_mulhrs_epi16
#define dot16 _mm256_madd_epi16
#define shift32 _mm256_srai_epi32
#define narrow32 _mm256_packs_epi32
#define narrow16 _mm256_packus_epi16
#define zip_low8 _mm256_unpacklo_epi8
#define zip_high8 _mm256_unpackhi_epi8
#define zip_low16 _mm256_unpacklo_epi16
#define zip_high16 _mm256_unpackhi_epi16
#define zip_low32 _mm256_unpacklo_epi32
#define zip_high32 _mm256_unpackhi_epi32
#define pick8 _mm256_shuffle_epi8
