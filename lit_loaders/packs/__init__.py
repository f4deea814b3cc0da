"""Packs: a source rewritten into one memory-mapped Arrow file, in the form that decodes fastest."""
