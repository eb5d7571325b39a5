# @package _global_
# Evaluates the bundled weights without training, so that a sweep over models can include them.
defaults:
  - evidence
  - _self_

init: pretrained
trainer:
  max_epochs: 0
