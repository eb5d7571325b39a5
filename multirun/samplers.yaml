# @package _global_
# Five negative samplers, each with the margin loss and the sampled softmax.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/samplers
  sweeper:
    params:
      dataset: nl0,nl50,nl100
      sampler: uniform,arns,self_adversarial,cache,degree
      loss: margin,sampled_softmax
      seed: 0,1,2
