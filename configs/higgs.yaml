# The protocol of Valkanas et al. on HIGGS. data.path is the file, or the folder that holds it.
# The slides take these values from the Aux-Drop paper, and try p = 0.2, 0.5 and 0.8.
extends: table
file_names: [HIGGS.csv.gz, HIGGS.csv, higgs.csv]
max_samples: 1000000
data:
  headerless_target: 1  # the published file has its label first
  features: 21
  missingness: {p: 0.5, base: 5}
when:
  model.name=ogd,odl,aux_drop,set_odl: {model.layers: 11}
  model.name=aux_drop: {model.base_features: 5}
  model.name=aux_drop method.name=sgd: {optim.rate: 0.05}
