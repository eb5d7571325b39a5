"""Hydra jobs and sweeps: launching, naming, resuming and skipping finished jobs."""
