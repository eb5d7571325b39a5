# @package _global_
defaults:
  - override /loss: softmax
  - override /sampler: uniform
  - _self_

model:
  _target_: targi.models.evidence.EvidenceModel
  width: 128
  blocks: 2 # reranker layers that attend over the shortlist
  shortlist: 96 # the number of candidates that are reranked
  fan_out: 200 # path enumeration skips a step that has more answers than this
  budget: 10000 # the maximum edges visited for each first step and path length
  work: 1000000000 # the maximum path endpoints visited in mining; above this, rules are counted from a sample
  without: [] # feature groups to remove from the reranker's input: paths, constants, types, walks

optimizer:
  lr: 0.002
  weight_decay: 0.01
resplits:
  max_queries: 64
  max_facts: 1000000
  hide:
    _target_: targi.data.pretraining.split_augmented_graph
trainer:
  gradient_clip_val: 1.0
