// Finds the fastest library that this processor can run.
#include "kernel.h"

#ifdef __x86_64__
#include <cpuid.h>

// The registers that the system must save when it switches threads, as bits of XCR0.
enum { AVX_STATE = 0x06, AVX512_STATE = 0xE6 };

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

const char *lit_best_variant(void) {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_SSSE3)) return "portable";
  if (!has_all(c, bit_AVX | bit_MOVBE | bit_OSXSAVE)) return "ssse3";
  unsigned saved_state;
  __asm__("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  if (!has_all(saved_state, AVX_STATE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return "ssse3";
  if (!has_all(b, bit_AVX2 | bit_BMI | bit_BMI2)) return "ssse3";
  // VBMI also rules out the first processors with AVX-512, which lower their clock for it.
  bool has_avx512 = has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
                    has_all(c, bit_AVX512VBMI | bit_AVX512VBMI2);
  return has_avx512 && has_all(saved_state, AVX512_STATE) ? "avx512" : "avx2";
}
#elif defined(__aarch64__)
const char *lit_best_variant(void) { return "neon"; }
#else
const char *lit_best_variant(void) { return "portable"; }
#endif
