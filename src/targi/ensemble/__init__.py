"""The stacked ensemble that `targi fit` produces: the evidence model, further candidate sources, and a reranker.

The method is stacking (Wolpert, "Stacked Generalization", 1992). Shapes in this package use `Q` queries, `C` candidates
per query, `F` feature columns, `N` entities and `R` relations, which make `2R` directed relations.
"""
