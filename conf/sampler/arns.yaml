defaults:
  - mixture
  - _self_

shares: { uniform: 1.0, lwd: 0.0, relation: 0.0 } # until the first validation
curriculum: # equations 7 and 8
  _target_: targi.sampling.curriculum.Curriculum
  lwd_max: 0.3
  relation_max: 0.3
  other_max: 0.2 # the maximum fraction for each additional sampler
  ceilings: {} # overrides the maximum fraction, by sampler name
  ramp_steps: 500 # T_s
  momentum: 0.3 # mu
  feedback: 0.5 # beta = 1 + feedback * tanh(change in validation MRR / sensitivity)
  sensitivity: 0.02
