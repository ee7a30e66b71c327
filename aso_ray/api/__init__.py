"""What users call, beyond `run`."""
