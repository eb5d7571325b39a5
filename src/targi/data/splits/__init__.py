"""Strategies that split a graph into known facts and held-out targets."""
