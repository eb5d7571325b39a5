"""Datasets: benchmark directories, downloads, splits and synthetic graphs."""
