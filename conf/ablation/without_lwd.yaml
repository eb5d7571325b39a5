# @package _global_
# ARNS, Table 3, "w/o L-WD".
sampler:
  curriculum:
    lwd_max: 0.0
