# Cosine decay to zero over the run: over its steps, or over trainer.max_time if that ends sooner.
_target_: targi.training.optimizer.create_cosine_scheduler
