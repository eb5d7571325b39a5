# Multiple training graphs. These are the pre-training data of the bundled weights, and permit commercial use.
defaults:
  - ilpc_small@parts.ilpc_small # the first part also supplies the validation and test targets
  - codex_s@parts.codex_s
  - codex_m@parts.codex_m
  - _self_

_target_: targi.data.pretraining.load_combined_dataset
repeats: { ilpc_small: 24, codex_s: 8, codex_m: 24 } # each part's weight among the re-splits
synthetic: 12 # synthetic graphs with random schemas, each of weight 1
