"""The one name that torchmetrics looks for."""

hamming = None
