"""Finds the splits, images and labels in a folder or an archive. `rules.py` has the rules."""
