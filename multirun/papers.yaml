# @package _global_
# The papers' main tables on the four NELL datasets.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/papers
  sweeper:
    params:
      experiment: nl100,nl50,nl0,nell995_v1
      model: targi,ingram
      sampler: uniform,arns
      seed: 0,1,2
