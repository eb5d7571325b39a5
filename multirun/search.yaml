# @package _global_
# A hyperparameter search that maximises validation MRR. The sampler is seeded, so a restart skips finished trials.
defaults:
  - override /hydra/sweeper: optuna
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0
    sampler:
      seed: 0
    params:
      optimizer.lr: tag(log, interval(0.001, 0.01))
      loss.margin: interval(0.5, 2.5)
      model.entity_layers: range(1, 3)
