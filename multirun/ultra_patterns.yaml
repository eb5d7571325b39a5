# @package _global_
# ULTRA with and without TARGI's PARA and LOOP patterns.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/ultra_patterns
  sweeper:
    params:
      model: ultra
      dataset: nl100,nl0
      seed: 0,1,2
      model.patterns: "[H-H,T-T,H-T,T-H],[H-H,T-T,H-T,T-H,PARA,LOOP]"
