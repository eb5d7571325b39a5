"""Request size limits, which bound the time and memory that one request can use."""

MAX_BODY_BYTES = 1_000_000
MAX_TOP = 1000  # answers per query
MAX_BATCH_SIZE = 1000  # rows per request
MAX_ANSWERS = 20_000  # per request: the row count times `top`
MAX_SEARCH_BUDGET = 100_000  # queries per whole-graph search
DEFAULT_SEARCH_BUDGET = 5000  # takes a few seconds on a large graph, and covers most queries of a small one
