# @package _global_
# Cross-entropy over the sampler's negatives.
defaults:
  - override /loss: softmax
  - _self_

loss:
  over: sampled
negatives: 16
