_target_: targi.models.baselines.PageRank
restart: 0.3 # the probability of returning to the query entity at each step
steps: 10
