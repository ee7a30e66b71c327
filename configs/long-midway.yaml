# A Markov stream that is slow to switch in its first half, and independent in its second.
extends: markov
data: {length: 200000, switch_probability: 5.0e-3, later_switch_probability: 0.5}
sweep:
  - method.name: aso_long
    method.aim: track
    optim.rate: [0.01, 0.1, 0.2]
    seed: [0, 1, 2]
  - method.name: fixed
    method.kappa: [1, 4, 64]
    optim.rate: [0.01, 0.1, 0.2]
    seed: [0, 1, 2]
