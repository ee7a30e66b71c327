# aso_long at the mixing times of paper-table1, and against fixed rates at one of them.
extends: markov
sweep:
  - data.switch_probability: [2.0e-2, 2.0e-3, 2.0e-4, 2.0e-5]
    method.name: aso_long
    seed: [0, 1, 2, 3, 4]
  - data.switch_probability: 2.0e-4
    method.name: fixed
    method.kappa: [5000, 50000, 250000]
    seed: [0, 1, 2, 3, 4]
