# @package _global_
# Glorot-scaled input features, as in the papers.
model:
  features: glorot
