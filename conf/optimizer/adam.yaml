method: adam
lr: 0.005
weight_decay: 0.0
