"""Self-supervised learning on video."""
