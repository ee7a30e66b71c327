"""Online learning on tables: the workload `odl`."""
