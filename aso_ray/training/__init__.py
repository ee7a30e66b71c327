"""The loop, and a run's life from its start to its summary."""
