# The protocol of Valkanas et al. on svmguide3. data.path is the file, or the folder that holds it.
# The slides take p and the settings of aux_drop from the Aux-Drop paper; the rest is ours.
extends: table
file_names: [svmguide3, svmguide3.txt]
data:
  shuffle: true
  features: 21
  missingness: {p: 0.72, base: 2}
when:
  model.name=aux_drop method.name=sgd: {optim.rate: 0.1}
