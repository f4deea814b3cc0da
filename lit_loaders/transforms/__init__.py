"""How a picture becomes the pixels of one slot of a batch. Knows nothing of where it came from."""
