# The rows of the slides' table for HIGGS, with stack beside them. The number of seeds is ours.
extends: higgs
sweep:
  data.missingness.p: [0.2, 0.5, 0.8]
  model.name: [aux_drop, set_odl, stack]
  seed: [0, 1, 2, 3, 4]
