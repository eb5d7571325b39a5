method: adagrad # without weight decay or clipping, it updates only the embedding rows that a step used
lr: 0.1
weight_decay: 0.0
