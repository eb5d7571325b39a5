"""The base learners of the ensemble, which propose candidates and compute their features."""
