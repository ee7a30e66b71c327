# Patel et al., section 5.2, on UCF101. Every value is the paper's unless marked.
# data.path holds UCF-101/ and ucfTrainTestlist/.
workload: ssl
batch_size: 256
data: {width: 171, height: 128, split: 1}  # ours
augment: {size: 112, blur: 0.5}  # ours
model: {name: resnet18, head_hidden: 512, head_output: 512}
loss: {name: simclr, temperature: 0.2}  # temperature: ours
method: {name: aso, window: 5, kappa_max: 50}  # window: ours
optim: {rate: 1.0e-3, momentum: 0.9}
evaluate: {times: 10, probe: sgd, probe_iterations: 800, clip_frames: 8, consecutive: true}
when:
  method.name=mag: {method.j_max: 8}
  method.name=adagrad,mag: {optim.rate: 1}  # their own step size, unscaled
