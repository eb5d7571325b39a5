# The built-in synthetic graph, which needs no download.
_target_: targi.data.synthetic.load_synthetic_dataset
people: 600 # in the training graph, with about 8 facts each; the inference graph has half as many
seed: 0
