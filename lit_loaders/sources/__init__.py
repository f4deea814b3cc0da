"""What sample i is: undecoded bytes and a label, by random access. Knows nothing of order or processes."""
