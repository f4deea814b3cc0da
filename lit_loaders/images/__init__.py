"""Decodes image files into upright 8-bit pixels, and decodes no more of a file than a crop needs."""
