"""The lit-loaders command."""
