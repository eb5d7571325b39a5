_target_: targi.sampling.cache.CacheSampler
size: 30 # N1: entities in each query's cache
fresh: 30 # N2: random entities that are scored as replacements at each step
