# @package _global_
# TARGI, Table 3: a single pattern.
model:
  patterns: [PARA]
