"""The `lit-loaders` command. It parses arguments and prints results; `tools` and `classifier` do the work."""
