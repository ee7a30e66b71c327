# Patel et al., figures 3, 4 and 5: SimCLR's loss, accuracy along the stream, and the κ histogram.
extends: ucf101
sweep:
  method.name: [sgd, adagrad, mag, aso]
  seed: [0, 1, 2, 3, 4]
