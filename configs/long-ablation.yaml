# aso_long with one setting changed at a time, on the validation split.
extends: ucf101-small
data: {validation: true}
method: {name: aso_long}
optim: {rate: 0.03, average: false}
evaluate: {times: 1}
sweep:
  - seed: [0, 1, 2]
  - method.replay: 1
    seed: [0, 1, 2]
  - method.tilt: 1
    seed: [0, 1, 2]
  - method.rest: 1000000
    seed: [0, 1, 2]
