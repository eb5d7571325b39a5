# @package _global_
# Settings shared by ComplEx and RotatE. Every fact is a target, and a step updates only the entities in its batch.
defaults:
  - override /optimizer: adagrad
  - _self_

steps_per_epoch: null
share_negatives: true
resplits:
  count: 1
  max_facts: 100000000
  hide:
    _target_: targi.data.splits.connected.use_all_facts
validation:
  max_queries: 5000
trainer:
  gradient_clip_val: null # clipping would make the gradients dense
