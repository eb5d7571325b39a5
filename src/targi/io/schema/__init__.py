"""Schema inference: which columns of a table contain the head, the relation and the tail."""
