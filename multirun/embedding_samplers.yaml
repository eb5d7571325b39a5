# @package _global_
# Three samplers for the embedding models at equal training time, with shared and with separate negatives.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/embedding_samplers
  sweeper:
    params:
      dataset: codex_s
      seed: 0,1,2
      model: complex,rotate
      ablation: full,own_negatives
      sampler: uniform,self_adversarial,arns
      trainer.max_epochs: 1000
      +trainer.max_time.seconds: 15
