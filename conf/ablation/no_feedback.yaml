# @package _global_
# ARNS's equation 7 without validation feedback, so beta is always 1.
sampler:
  curriculum:
    feedback: 0.0
