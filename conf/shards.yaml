# `targi shards`: answers a file of queries in shards, with one Hydra job for each, on any launcher.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

facts: ???
nodes: null # a node table
columns: null # this key and those down to `keep_nulls` are as in dataset/folder.yaml
encoding: null
separator: null
skip_incomplete: false
id_spaces: null
node_id: null
weight_column: null
time_column: null
end_time_column: null
where: null
mapping: null
query: null
keep_nulls: null
queries: ???
out: ??? # the output directory, with one Parquet file for each shard
shards: 8
top: 10
explain: false
model: null # a run or model directory; null is the pre-trained model
mined: null # a file from `targi mine`, so that the jobs skip mining
shard: ??? # the sweep sets this

hydra:
  mode: MULTIRUN
  output_subdir: null
  sweep:
    dir: outputs/shards-${unique:}
  sweeper:
    params:
      shard: range(${shards})
