_target_: targi.models.baselines.TypeFit
