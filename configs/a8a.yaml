# The protocol of Valkanas et al. on a8a. data.path is the file, or the folder that holds it.
# The slides take p and the settings of aux_drop from the Aux-Drop paper; the rest is ours.
extends: table
file_names: [a8a, a8a.txt]
data:
  shuffle: true
  missingness: {p: 0.75, base: 2}
when:
  model.name=aux_drop method.name=sgd: {optim.rate: 0.01}
  model.name=aux_drop: {model.aux_units: 400}
