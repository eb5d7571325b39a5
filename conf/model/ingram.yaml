defaults:
  - _encoder
  - _self_

_target_: targi.models.ingram.InGram
bins: 10 # of relation-graph edges, by affinity; each adds a learned bias to the attention logit
