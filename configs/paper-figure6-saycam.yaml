# Patel et al., figure 6: fixed drop rates against ASO.
extends: saycam
sweep:
  - method.name: fixed
    method.kappa: [5, 10, 15, 20, 25, 30, 35, 40, 45, 50]
    seed: [0, 1, 2, 3, 4]
  - method.name: aso
    seed: [0, 1, 2, 3, 4]
