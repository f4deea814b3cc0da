"""Who runs which task, and when. Knows nothing of images or Lightning."""
