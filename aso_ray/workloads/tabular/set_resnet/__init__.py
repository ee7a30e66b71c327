"""A residual network on a set of features, in torch."""
