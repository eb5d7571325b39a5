# @package _global_
# For ComplEx and RotatE: separate negatives for each query, as in most work on negative sampling.
share_negatives: false
negatives: 16
