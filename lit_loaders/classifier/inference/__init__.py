"""Evaluation and prediction with a checkpoint of the reference model."""
