"""Turns the user's data into the samples of each split, with one numbering of the classes. Start at `catalog.py`."""
