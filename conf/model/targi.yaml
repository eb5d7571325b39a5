defaults:
  - _encoder
  - _self_

_target_: targi.models.targi.Targi
patterns: [H-T, T-T, H-H, T-H, PARA, LOOP]
aggregation: learned # equation 4: learned (a softmax over patterns), mean, sum, or merged (one GAT on their union)
