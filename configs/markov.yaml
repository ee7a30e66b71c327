# The two-state regression of Patel et al., section 5.1. Every value is the paper's unless marked.
workload: markov
batch_size: 4
data:
  switch_probability: 1.0e-4
  length: 1000000
  dimension: 100
  outputs: 250
  noise_variance: 1.0e-3
  fresh_design: false  # ours: X is drawn once for each state
method:
  name: aso
  window: 5  # ours
  kappa_max: 50  # the bound that the paper reports for video
# optim.rate is unset: 1/sqrt(T), and AdaGrad's own step size for adagrad and mag.
when:
  method.name=sgd,adagrad,mag: {method.j_max: 5}  # the baselines step on MAG's block sizes
  method.name=aso_long,reservoir: {method.memory: 20000}  # ours: 2% of the stream
