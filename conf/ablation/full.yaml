# @package _global_
# The full method, which is the baseline of the ablation table.
{}
