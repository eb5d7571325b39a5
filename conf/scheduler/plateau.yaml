# Steps after each validation, on valid/mrr.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
mode: max
factor: 0.5
patience: 1
