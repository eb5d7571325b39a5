# @package _global_
# Settings shared by NBFNet and ULTRA. Each query requires a pass over the whole graph, so batches are small.
model:
  width: 32
  layers: 4

steps_per_epoch: 400
optimizer:
  lr: 0.005
resplits:
  max_queries: 8
validation:
  max_queries: 2000
trainer:
  gradient_clip_val: 1.0
