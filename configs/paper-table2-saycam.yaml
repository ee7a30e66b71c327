# Patel et al., table 2: accuracy under Barlow Twins.
extends: saycam
loss: {name: barlow_twins}
sweep:
  method.name: [sgd, adagrad, mag, aso]
  seed: [0, 1, 2, 3, 4]
