"""Self-supervised objectives, a file each."""
