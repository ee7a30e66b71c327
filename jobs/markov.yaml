# A sweep of four methods on a short Markov stream, spread over the cluster's cores.
extends: markov
data: {length: 100000}
sweep:
  method.name: [sgd, adagrad, mag, aso]
  seed: [0, 1]
