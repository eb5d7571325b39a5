_target_: targi.sampling.uniform.UniformSampler
