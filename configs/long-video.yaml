# aso_long and its rivals. small-methods has sgd, aso and shuffled.
extends: ucf101-small
sweep:
  method.name: [aso_long, reservoir, orthogonal]
  seed: [0, 1, 2]
