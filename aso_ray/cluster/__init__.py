"""Starting or joining Ray, and what runs on it: actors, sweeps and jobs."""
