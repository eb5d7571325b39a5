# @package _global_
defaults:
  - _embedding
  - override /loss: logistic
  - override /sampler: self_adversarial
  - _self_

model:
  _target_: targi.models.embeddings.RotatE
  dim: 128 # complex dimensions
  margin: 9.0 # the paper's gamma

negatives: 256
optimizer:
  lr: 0.6
resplits:
  max_queries: 512
trainer:
  max_epochs: 10
