# @package _global_
# Trains the bundled weights. `make pretrained` runs this sweep.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/pretrained
  sweeper:
    params:
      model: evidence
      dataset: several
      resplits.count: 1360
      steps_per_epoch: 6000
      trainer.max_epochs: 4
