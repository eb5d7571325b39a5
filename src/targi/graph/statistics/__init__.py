"""Statistics that are derived from a graph without learning. Shapes follow `targi.graph.graph`."""
