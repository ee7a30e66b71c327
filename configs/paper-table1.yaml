# Patel et al., table 1: the last MSE at four mixing times.
extends: markov
sweep:
  data.switch_probability: [2.0e-2, 2.0e-3, 2.0e-4, 2.0e-5]
  method.name: [sgd, adagrad, mag, aso]
  seed: [0, 1, 2, 3, 4]
