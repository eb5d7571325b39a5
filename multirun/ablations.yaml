# @package _global_
# The ablations from Table 3 of both papers, and additional ones, on NL-100.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/ablations
  sweeper:
    params:
      experiment: nl100
      ablation: glob(*,exclude=own_negatives)
      seed: 0,1,2
