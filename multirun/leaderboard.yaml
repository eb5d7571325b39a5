# @package _global_
# Every model with its defaults, on inductive and transductive datasets. Incompatible combinations are skipped.
hydra:
  mode: MULTIRUN
  sweep:
    dir: outputs/leaderboard
  sweeper:
    params:
      model: pretrained,complex,rotate,nbfnet,ultra,targi,ingram
      dataset: nl0,nl50,nl100,wn18rr_v1,fb237_v1,nell_v1,umls,kinship,codex_s
