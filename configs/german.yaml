# The protocol of Valkanas et al. on german. data.path is the file, or the folder that holds it.
# The slides take p and the settings of aux_drop from the Aux-Drop paper; the rest is ours.
extends: table
file_names: [german.data-numeric]
data:
  shuffle: true
  missingness: {p: 0.73, base: 2}
when:
  model.name=aux_drop method.name=sgd: {optim.rate: 0.1}
