# A fixed mix of the three samplers.
defaults:
  - uniform@samplers.uniform
  - lwd@samplers.lwd
  - relation@samplers.relation
  - _self_

_target_: targi.sampling.mixture.MixtureSampler
shares: { uniform: 0.4, lwd: 0.3, relation: 0.3 }
curriculum: null
