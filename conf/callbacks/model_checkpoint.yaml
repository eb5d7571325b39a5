# Keeps full checkpoints of the best epochs in checkpoints/, in addition to last.ckpt.
model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: valid/mrr
  mode: max
  save_top_k: 1
  filename: best-{epoch}
