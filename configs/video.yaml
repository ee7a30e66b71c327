# Footage of your own: aso-ray run video data.path=FOLDER. Every value is ours.
workload: ssl
batch_size: 128
data: {width: 171, height: 128, fps: 5}
augment: {size: 112}
model: {name: resnet18}
loss: {name: simclr, temperature: 0.2}
method: {name: aso_long}
optim: {rate: 0.03, momentum: 0.9}
when:
  method.name=sgd,orthogonal: {optim.rate: 0.003}
  method.name=adagrad,mag: {optim.rate: 0.1}
  loss.name=barlow_twins: {optim.rate: 0.003}
  method.name=aso_long: {optim.rate: auto}
