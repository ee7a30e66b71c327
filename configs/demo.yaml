# The main job in miniature: ASO and SimCLR on made-up video, then a probe. Every value is ours.
workload: ssl
batch_size: 32
data: {generated: 40, width: 48, height: 36}
augment: {size: 32}
model: {name: small_cnn, head_output: 64}
loss: {name: simclr, temperature: 0.2}
method: {name: aso, window: 4, kappa_max: 50}
optim: {rate: 0.01, momentum: 0.9}
when:
  method.name=adagrad,mag: {optim.rate: 0.1}
