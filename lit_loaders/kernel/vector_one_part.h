// The operations of vector.h that move parts, for vectors that have only one.
INLINE Vector load_repeated(const void *from) { return load(from); }
INLINE Vector load_parts(const uint8_t *const starts[PARTS], ptrdiff_t offset) { return load(starts[0] + offset); }
INLINE void store_parts(uint8_t *first, ptrdiff_t stride, Vector a) { store(first, a); }
INLINE void transpose_parts(Vector v[PARTS]) {}
