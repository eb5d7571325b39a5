_target_: targi.training.wandb_logger.WandbRunLogger
project: targi
entity: null
offline: false # the run is also offline if there is no API key
tags: []
