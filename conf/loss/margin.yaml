_target_: targi.models.losses.MarginLoss
margin: 1.0
