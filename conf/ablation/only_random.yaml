# @package _global_
# ARNS, Table 3, "only random".
defaults:
  - override /sampler: uniform
