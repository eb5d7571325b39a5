# @package _global_
# One feature draw in validation and test, as in the papers.
model:
  draws: 1
