"""Caching of statistics on the graph that they describe."""

from collections.abc import Callable
from functools import wraps
from typing import cast

from targi.graph.graph import Graph


def cache_on_graph[Result](compute: Callable[[Graph], Result]) -> Callable[[Graph], Result]:
    """Compute a statistic once for each graph, and free it with that graph.

    Callers must not modify the result. It must not refer to the graph, as that cycle would delay freeing both.
    """

    @wraps(compute)
    def get_statistic(graph: Graph) -> Result:
        if get_statistic not in graph.statistics_cache:
            graph.statistics_cache[get_statistic] = compute(graph)
        return cast(Result, graph.statistics_cache[get_statistic])

    return get_statistic
