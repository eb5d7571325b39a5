"""The `Predictor`: link prediction and fact checking by name, with probabilities and explanations."""
