"""Decides what a folder or an archive is: where its splits, images and labels lie. `rules.py` has the rules."""
