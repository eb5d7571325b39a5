# The settings of `targi fit`, which are the same for every graph.
trained: # sources that are trained in order within the remaining time, each configured by overrides of config.yaml
  embeddings:
    overrides: [model=complex, negatives=512]
    # Hill climbing over short trial runs selects one of these, starting from the middle.
    choices: [model.n3=0.005, model.n3=0.012, model.n3=0.03, model.n3=0.06, model.n3=0.12]
    passes: 20 # over the facts; on a small graph, training ends well within the time budget
  rotations:
    overrides: [model=rotate]
    choices: [model.margin=9]
    passes: 20
    # RotatE has no top-k index, so each query scans every entity. That cost is minor only on small, dense graphs.
    least_density: 8 # the minimum number of facts for each entity
    most_entities: 20000

reranker:
  folds: 4 # cross-validation folds of the queries, with one network for each
  width: 32

weighing: # reranker training
  steps: 2500
  passes: 20 # over the queries; training stops at `steps` or `passes`, whichever comes first
  batch: 32
  lr: 0.01
  weight_decay: 0.1
  relation_decay: 1.0
