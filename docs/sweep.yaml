# A W&B sweep over the sampler's temperature and the weight of the sparsity loss. See sweeps.md.
project: lightning-rationales
method: bayes
run_cap: 20
metric:
  name: val/task_f1
  goal: maximize
parameters:
  model.sampler.temperature:
    distribution: log_uniform_values
    min: 0.1
    max: 2.0
  model.objective.beta:
    values: [0.1, 0.3, 1.0]
command:
  - lr-cli
  - fit
  - --config=demo
  - --config=wandb
  - ${args}
