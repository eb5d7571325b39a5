"""`targi fit`: train sources on a graph, evaluate them on a holdout set, and stack those that improve the ranking."""
