_target_: targi.models.baselines.Popularity
