defaults:
  - softmax
  - _self_

over: sampled
