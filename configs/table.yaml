# Your own table, in its own order: aso-ray run table data.path=FILE. Every value is ours.
workload: odl
batch_size: 1
method:
  name: sgd
model:
  name: stack
when:
  model.name=stack: {model.forecast: true}
  model.name=set_resnet: {optim.name: adamw}
