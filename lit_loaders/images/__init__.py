"""How bytes become upright 8-bit pixels, decoding no more than is asked for."""
