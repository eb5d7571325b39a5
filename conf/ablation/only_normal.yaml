# @package _global_
# TARGI, Table 3: without the two complex patterns.
model:
  patterns: [H-T, T-T, H-H, T-H]
