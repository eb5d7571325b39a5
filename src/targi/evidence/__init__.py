"""The evidence model's retrieve-and-rerank pipeline, which scores link-prediction queries from mined rules.

Once for each graph, `mined_graph` mines path rules (`path_enumeration`, `rule_mining`) and counts statistics. Then,
for each query `(h, r, ?)`:

1. `rule_matches` and `constant_rules` find the rules that match the query.
2. `retrieval` adds those matches, random walks and the entity prior into a first-stage score, and keeps a shortlist.
3. `features` describes each shortlisted entity.
4. `reranker` (torch, for training) or `reranker_cpu` (Numba, for inference) corrects the shortlist's scores.

`query_engine` runs these stages from Python, and `explanations` puts a query's rule matches into words.

Shapes use these symbols: `N` entities, `2R` directed relations (`r + R` is the inverse of `r`), `G` groups, `Q`
queries and `C` shortlisted candidates. A *group* is the set of answers to one (entity, directed relation) pair; see
`targi.kernels.adjacency`. An entity *has* a directed relation if it is the head of an edge with that relation.

Kernels receive their state as named tuples of preallocated arrays. Tuples are immutable, so a mutable scalar is an
array of shape `[1]`. An item of a structured array is annotated as `np.record`: Numba reads its fields as attributes.
"""
