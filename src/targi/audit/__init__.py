"""Error detection among a graph's known facts, by classifiers that are trained on injected errors."""
