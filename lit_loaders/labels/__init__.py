"""Targets and class names, and parsers for the cells that hold labels."""
