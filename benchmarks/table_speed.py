"""The speed of the tabular models."""

PARTS = {}
