# UCF101 at a size that a CPU can run. Every value is ours unless marked.
# data.path holds UCF-101/ and ucfTrainTestlist/; some of the classes are enough.
workload: ssl
batch_size: 64
data: {width: 56, height: 42, stride: 2}
augment: {size: 32}
model: {name: small_cnn, head_output: 64}
loss: {name: simclr, temperature: 0.2}
method: {name: aso, window: 5, kappa_max: 50}  # kappa_max: the paper's
optim: {rate: 0.01, momentum: 0.9}  # momentum: the paper's
when:
  # j_max is the paper's; with this unit, a step takes 64 frames on average.
  method.name=mag: {method.j_max: 8, method.unit: 8}
  # Rates were chosen under data.validation=true; docs/results.md lists those tried.
  loss.name=simclr method.name=sgd,fixed: {optim.rate: 0.003}
  loss.name=simclr method.name=adagrad: {optim.rate: 0.3}
  loss.name=simclr method.name=mag,shuffled: {optim.rate: 0.1}
  loss.name=simclr method.name=reservoir: {optim.rate: 0.03}
  loss.name=barlow_twins: {optim.rate: 0.0003}
  loss.name=barlow_twins method.name=sgd,orthogonal: {optim.rate: 0.0001}
  loss.name=barlow_twins method.name=reservoir,shuffled: {optim.rate: 0.003}
  loss.name=barlow_twins method.name=adagrad,mag: {optim.rate: 0.3}
  method.name=aso_long: {optim.rate: auto, optim.average: true}
