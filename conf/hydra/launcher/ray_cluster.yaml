# Runs a sweep on an existing Ray cluster, at $RAY_ADDRESS or on this machine. Requires the `ray` extra.
# It never starts a cluster, because a new Ray head queries cloud metadata endpoints even with usage reporting disabled.
defaults:
  - ray
  - _self_

ray:
  init:
    address: ${oc.env:RAY_ADDRESS,auto}
    object_store_memory: null # Ray rejects the launcher's default when it joins an existing cluster
  remote:
    num_cpus: 1
    max_retries: 0
