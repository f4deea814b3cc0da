"""Finds the header, the columns and the image files of a manifest, which is a table of files and labels.

Start at `ManifestRequest.index` in indexing.py, which runs the steps in order.
"""
