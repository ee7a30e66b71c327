"""A run folder: its checkpoints, metrics and predictions."""
