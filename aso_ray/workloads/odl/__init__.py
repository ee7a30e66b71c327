"""Online deep learning on tables with missing features."""
