# aso_long and its rivals, with the same average of the weights. small-methods has aso.
extends: ucf101-small
optim: {average: true}
sweep:
  method.name: [aso_long, reservoir, shuffled, sgd]
  seed: [0, 1, 2]
