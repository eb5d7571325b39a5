# @package _global_
# TARGI's equation 9 as published.
model:
  update: paper
