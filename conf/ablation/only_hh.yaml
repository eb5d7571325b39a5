# @package _global_
# TARGI, Table 3: one pattern alone.
model:
  patterns: [H-H]
