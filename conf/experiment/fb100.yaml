# @package _global_
# Validation MRR plateaus by 1,000 steps (on the partial training graph).
defaults:
  - override /dataset: fb100
  - _self_

trainer:
  max_epochs: 5
