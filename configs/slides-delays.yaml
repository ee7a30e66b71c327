# Ours, beside the slides: Electricity with labels at once, a day late and a week late.
extends: table
file_names: [elec.csv]
sweep:
  labels.delay: [0, 48, 336]
  model.name: [aux_drop, set_odl, stack]
