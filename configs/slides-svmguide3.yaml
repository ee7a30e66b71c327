# The row of the slides' table for svmguide3, with stack beside it.
extends: svmguide3
sweep:
  model.name: [aux_drop, set_odl, stack]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
