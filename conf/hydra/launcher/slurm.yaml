# Runs a sweep as a SLURM job array. Requires the `slurm` extra. Add hydra.launcher.partition=... for your cluster.
defaults:
  - submitit_slurm
  - _self_

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
