# With the last weights: a tenth of the memory, large fixed rates, and Barlow Twins.
extends: ucf101-small
evaluate: {times: 1}
when:
  method.name=aso_long: {optim.rate: 0.03, optim.average: false}
  method.name=aso_long loss.name=barlow_twins: {optim.rate: 0.003}
sweep:
  - method.name: [aso_long, reservoir]
    method.memory: [320, 3200]
    seed: [0, 1, 2]
  - method.name: orthogonal
    seed: [0, 1, 2]
  - method.name: fixed
    method.kappa: [200, 1000]
    optim.rate: 0.03
    seed: [0, 1, 2]
  - loss.name: barlow_twins
    method.name: [aso_long, reservoir, orthogonal, shuffled]
    seed: [0, 1, 2]
