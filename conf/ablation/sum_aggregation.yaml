# @package _global_
# TARGI, Table 3, "w/o sum agg.": a sum over patterns in place of equation 4.
model:
  aggregation: sum
