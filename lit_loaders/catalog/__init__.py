"""From what the user passed to the samples of each split, under one class map."""
