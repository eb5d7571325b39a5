# Arguments of Lightning's Trainer. targi.training.config.TrainerConfig lists the others.
max_epochs: 6
gradient_clip_val: 0.1
accelerator: auto # CUDA if it is available, otherwise the CPU
devices: 1
