// Integer vectors for AVX-512, AVX2, SSSE3, NEON and plain C. Each operation gives the same bytes on all of them.
//
// A vector has PARTS parts of 16 bytes. The number in a name is the bits of an element. These move whole parts:
//   load_parts                  part n from `offset` bytes after starts[n]
//   load_repeated               the same 16 bytes in every part
//   store_parts                 part n to n * `stride` bytes after `first`
//   transpose_parts             swaps part n of vector m with part m of vector n
// The others keep to each part:
//   add, subtract, multiply16   wrap around
//   scale16                     a * b / 2^15, rounded
//   dot16                       a[0] * b[0] + a[1] * b[1] and so on, in 32 bits
//   shift32                     to the right, with the sign
//   narrow32, narrow16          a's elements and then b's, clamped to int16_t and to uint8_t
//   zip_low, zip_high           a[0], b[0], a[1], b[1] and so on, from the low or the high half
//   find_ff                     the index of the first byte that is 0xFF, or VECTOR_BYTES; this one sees all parts
//   pick8                       the bytes that `indices` names, or 0 for PICK_ZERO
//   look_up8                    each byte's entry in a table of 256
#ifndef VECTOR_H
#define VECTOR_H

#include "kernel.h"

#if defined(KERNEL_AVX2) || defined(KERNEL_SSSE3)
#include "vector_x86.h"
#elif defined(KERNEL_NEON)
#include "vector_neon.h"
#else
#include "vector_portable.h"
#endif

enum { VECTOR_BYTES = 16 * PARTS, PICK_ZERO = 0x80 };

INLINE Vector pairs16(int16_t a, int16_t b) { return repeat32((uint16_t)a | (uint32_t)(uint16_t)b << 16); }
INLINE Vector repeat16(int16_t value) { return pairs16(value, value); }

INLINE Vector load_pairs16(const int16_t *pair) {
  uint32_t both;
  memcpy(&both, pair, sizeof both);
  return repeat32(both);
}

#endif
