# Footage of your own: aso-ray run video data.path=FOLDER. Every value is ours.
workload: ssl
batch_size: 64
data: {width: 171, height: 128, fps: 5, min_change: 0.005, neighbours: 3}
augment: {size: 112, min_area: 0.5, flip: 0}  # a mirror image would erase left and right
model: {name: timm/resnet18.a1_in1k}
loss: {name: simclr, temperature: 0.2}
adapt: {anchor: 4}
evaluate: {keep_best: true}
method: {name: aso_long}
optim: {rate: 0.03, momentum: 0.9}
when:
  method.name=sgd,orthogonal: {optim.rate: 0.003}
  method.name=adagrad,mag: {optim.rate: 0.1}
  loss.name=barlow_twins: {optim.rate: 0.003}
  # Pretrained weights need small steps, and no new head to pull them about.
  model.name=timm/* method.name=aso,fixed,orthogonal,reservoir,sgd,shuffled: &gently
    {optim.name: adamw, optim.rate: 1.0e-4}
  model.weights_path=* method.name=aso,fixed,orthogonal,reservoir,sgd,shuffled: *gently
  model.name=timm/* loss.name=simclr: {loss.head: false}
  model.weights_path=* loss.name=simclr: {loss.head: false}
  loss.name=distil: {data.neighbours: 0, adapt.anchor: 1}
  method.name=aso_long: {optim.rate: auto}
