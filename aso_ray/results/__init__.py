"""Using what a run learned."""
