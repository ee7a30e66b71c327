"""Online deep learning on tables. `workload.OdlWorkload` is the way in."""
