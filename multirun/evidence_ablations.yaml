# @package _global_
# Short runs of a narrow evidence model, with groups of features removed.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/evidence_ablations
  sweeper:
    params:
      model: evidence
      dataset: several
      resplits.count: 204
      steps_per_epoch: 1500
      trainer.max_epochs: 1
      model.width: 96
      model.blocks: 1
      model.without: "[],[paths],[constants],[types],[walks],[paths,constants,types,walks]"
