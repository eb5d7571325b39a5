# @package _global_
# Baselines without parameters, which show how well simple heuristics do on the benchmarks.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/baselines
  sweeper:
    params:
      dataset: nl100,nl50,nl0,nell995_v1
      model: popularity,lwd,pagerank
