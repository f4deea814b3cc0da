"""The worker processes, and which of them runs which task. This package knows nothing of images."""
