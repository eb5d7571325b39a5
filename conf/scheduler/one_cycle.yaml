# Warm-up to optimizer.lr, then cosine decay. The run supplies total_steps.
_target_: torch.optim.lr_scheduler.OneCycleLR
max_lr: ${optimizer.lr}
pct_start: 0.1
cycle_momentum: false
