"""Putting a backbone to work on footage."""
