"""Ordered blocks of samples, with a position that can be saved."""
