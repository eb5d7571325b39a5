# @package _global_
# ARNS, Table 3, "w/o RelGraph".
sampler:
  curriculum:
    relation_max: 0.0
