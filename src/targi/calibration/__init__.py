"""Hold-out calibration of a model's scores into probabilities."""
