_target_: targi.sampling.relation.RelationSampler
neighbours: 5 # co-occurring relations whose answers form the pool
