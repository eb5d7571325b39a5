"""Link-prediction models, the interface that they share, and training losses.

Shapes are written with `N` entities, `R` relations (`2R` with their inverses), `Q` queries, `K` candidates for each
query, `T` triples and vectors of width `D`.
"""
