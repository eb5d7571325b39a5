# @package _global_
# The defaults were chosen on the validation sets of NL-100 and NL-50.
defaults:
  - override /dataset: nl100
  - _self_
