# Figures 3 to 6 and table 2 of Patel et al., at a size that a CPU can run.
extends: ucf101-small
sweep:
  - method.name: [sgd, aso, shuffled, adagrad, mag]
    seed: [0, 1, 2]
  - method.name: fixed
    method.kappa: [50, 5, 10, 20, 35]
    seed: [0, 1, 2]
  - loss.name: barlow_twins
    method.name: [sgd, adagrad, mag, aso]
    seed: [0, 1, 2]
