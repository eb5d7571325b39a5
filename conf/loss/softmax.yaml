_target_: targi.models.losses.SoftmaxLoss
over: all # all entities, or "sampled": the sampler's negatives, with a log-probability correction
