"""Finds the splits, images and labels in a folder or an archive. Start at `detect.py`, then read `rules.py`."""
