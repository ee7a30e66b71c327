# The protocol of Valkanas et al. on SUSY. data.path is the file, or the folder that holds it.
# The slides take these values from the Aux-Drop paper, and try p = 0.2, 0.5 and 0.8.
extends: table
file_names: [SUSY.csv.gz, SUSY.csv, susy.csv]
max_samples: 1000000
data:
  headerless_target: 1  # the published file has its label first
  features: 8
  missingness: {p: 0.5, base: 2}
when:
  model.name=ogd,odl,aux_drop,set_odl: {model.layers: 11}
  model.name=aux_drop: {model.base_features: 2}
  model.name=aux_drop method.name=sgd: {optim.rate: 0.05}
