"""The code that runs in a worker: reading, decoding and transforming the rows of a batch."""
