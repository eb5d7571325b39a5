_target_: targi.sampling.self_adversarial.SelfAdversarialSampler
temperature: 1.0 # the paper's alpha; 0 gives all negatives equal weight
