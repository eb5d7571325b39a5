# @package _global_
defaults:
  - _embedding
  - override /loss: sampled_softmax
  - override /sampler: degree
  - _self_

model:
  _target_: targi.models.embeddings.ComplEx
  dim: 128 # complex dimensions
  n3: null # the weight of the N3 regulariser; null scales it with the number of entities, from 0.012 to 0.06
  relation_prediction: 0.1 # the weight of the auxiliary relation prediction loss

negatives: 2048
mask_known_facts: false # as in both papers; with masking, the model overfits the training facts
optimizer:
  lr: 0.3
resplits:
  max_queries: 1024
