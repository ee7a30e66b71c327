"""The default model: linear filters and a replayed network under a learned mixture."""
