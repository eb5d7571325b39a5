# One run over several GPUs or CPU processes. Each rank trains on its own re-splits.
defaults:
  - default
  - _self_

strategy: ddp
devices: 2
