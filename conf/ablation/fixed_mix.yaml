# @package _global_
# Use the curriculum's final sampler mix from the first step.
defaults:
  - override /sampler: mixture
