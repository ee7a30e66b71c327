# Patel et al., figure 2: the loss along a Markov stream.
extends: markov
sweep:
  method.name: [sgd, adagrad, mag, aso]
  seed: [0, 1, 2, 3, 4]
