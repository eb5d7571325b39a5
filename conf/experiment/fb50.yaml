# @package _global_
# Validation MRR is still increasing at 1,000 steps (on the partial training graph).
defaults:
  - override /dataset: fb50
  - _self_

trainer:
  max_epochs: 8
