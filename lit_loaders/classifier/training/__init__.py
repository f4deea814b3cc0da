"""Training of the reference model: its preprocessing, its Trainer and its checkpoints."""
