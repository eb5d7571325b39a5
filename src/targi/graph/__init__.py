"""The knowledge graph, its node table, name lookup and statistics."""
