# @package _global_
# TARGI, Table 3, "w/o mean agg.": a mean over patterns in place of equation 4.
model:
  aggregation: mean
