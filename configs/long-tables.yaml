# Tracking on a table in time order, against fixed rates. Give data.path.
extends: table
sweep:
  - model.name: [stack, odl]
    method.name: aso_long
    method.aim: track
    seed: [0, 1, 2]
  - model.name: [stack, odl]
    method.name: fixed
    method.kappa: [1, 4, 16, 64, 256, 1024]
    seed: [0, 1, 2]
