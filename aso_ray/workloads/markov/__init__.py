"""Linear regression on the two-state Markov stream."""
