"""Turns an image into the pixels of one row of a batch. This package does not know where images come from."""
