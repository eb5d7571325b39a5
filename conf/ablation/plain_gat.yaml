# @package _global_
# TARGI, Table 3, "w/o relation layer": one GAT on the union of the patterns.
model:
  aggregation: merged
