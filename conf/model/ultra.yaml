# @package _global_
defaults:
  - _paths
  - override /loss: softmax
  - override /sampler: uniform
  - _self_

model:
  _target_: targi.models.ultra.Ultra
  patterns: [H-H, T-T, H-T, T-H] # as in ULTRA; TARGI's PARA and LOOP can be added

resplits:
  hide: # smaller, sparser subgraphs with varying relations, which improve transfer to unseen graphs
    _target_: targi.data.pretraining.split_augmented_unless_dense
