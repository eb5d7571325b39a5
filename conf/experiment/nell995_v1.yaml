# @package _global_
# With 101 validation targets, MRR is noisy between epochs, so validate often.
defaults:
  - override /dataset: nell995_v1
  - _self_

steps_per_epoch: 50
trainer:
  max_epochs: 20
