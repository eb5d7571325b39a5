# @package _global_
# Cross-entropy over all entities, which needs no sampler.
defaults:
  - override /loss: softmax
  - _self_

resplits:
  max_queries: 2048
