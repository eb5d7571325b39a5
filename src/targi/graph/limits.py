"""Limits on the size of the input. Within them, the integer key of every triple fits in 64 bits."""

MAX_FACTS = 20_000_000
MAX_ENTITIES = 20_000_000
MAX_RELATIONS = 10_000
MAX_RELATION_PAIRS = 20_000_000  # pairs of directed relations that share an entity; 2,000 relations cannot exceed it
MAX_LABEL_LENGTH = 10_000  # characters
MAX_LINE_LENGTH = 1_000_000  # characters
MAX_ROWS = MAX_FACTS + MAX_ENTITIES  # in one table; a database export has a row for each fact and for each entity
MAX_SKIPPED_ROWS = 2_000_000  # blank and comment rows in excess of the rows read; more than an empty spreadsheet has
MAX_DOCUMENT_LENGTH = 1_000_000_000  # characters in a JSON document, which is parsed in memory
