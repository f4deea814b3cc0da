"""The native pixel kernel, in C, with its build and its Python wrapper. Everything works without it."""
