"""Filtered ranking evaluation: scorers, ranks and metrics."""
