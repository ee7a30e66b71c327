"""What all Numba code shares."""
