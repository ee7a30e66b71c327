# UCF101 at a size that a CPU can run. Every value is ours unless marked.
# data.path holds UCF-101/ and ucfTrainTestlist/; some of the classes are enough.
workload: ssl
batch_size: 64
data: {width: 56, height: 42, stride: 2}
augment: {size: 32}
model: {name: small_cnn, head_output: 64}
loss: {name: simclr, temperature: 0.2}
method: {name: aso, window: 5, kappa_max: 50}  # kappa_max: the paper's
optim: {rate: 0.003, momentum: 0.9}  # momentum: the paper's
when:
  method.name=mag: {method.j_max: 8, method.unit: 8}  # j_max: the paper's. 64 frames a step on average
  method.name=adagrad,mag: {optim.rate: 0.1}
  method.name=shuffled: {optim.rate: 0.01}
