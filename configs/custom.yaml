# A model, loss and samples of your own: `aso_ray.fit`, or `aso-ray run custom code.path=FILE.py`.
# Every value is ours.
workload: custom
batch_size: 32
method: {name: aso_long}
optim: {momentum: 0.9}
cluster: {actors: 0}  # the size of the model is unknown, so actors are asked for
when:
  method.name=aso_long: {optim.rate: auto}
