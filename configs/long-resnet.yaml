# The order of the methods with ResNet18, at the rates that were tuned for small_cnn.
extends: ucf101-small
max_samples: 16000
model: {name: resnet18}
evaluate: {times: 1}
when:
  method.name=aso_long: {optim.rate: 0.03, optim.average: false}
sweep:
  method.name: [aso_long, sgd, reservoir, shuffled, orthogonal, aso]
