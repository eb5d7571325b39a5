method: adamw # or adam, adagrad, sgd
lr: 0.005
weight_decay: 0.0
