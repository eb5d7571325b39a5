# @package _global_
# The papers' main tables on the two Freebase datasets.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/papers_fb
  sweeper:
    params:
      experiment: fb100,fb50
      model: targi,ingram
      sampler: uniform,arns
