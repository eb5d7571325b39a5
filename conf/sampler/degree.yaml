_target_: targi.sampling.degree.DegreeSampler
power: 0.75 # 0 is uniform
