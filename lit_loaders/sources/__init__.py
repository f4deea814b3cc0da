"""Sources: where each sample's bytes and label are found. This package decodes nothing."""
