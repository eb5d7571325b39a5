# @package _global_
# Validation MRR is still increasing after the default number of epochs.
defaults:
  - override /dataset: nl0
  - _self_

trainer:
  max_epochs: 8
