"""Negative samplers and the ARNS curriculum."""
