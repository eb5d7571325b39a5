"""Pre-training data: several datasets combined, and graph augmentation that varies a graph's schema and density."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from targi.data.dataset import Dataset, remove_triples
from targi.data.schemas import add_derived_relations, generate_schema_graph, sample_log_uniform
from targi.data.splits.connected import hold_out_facts
from targi.data.splits.holdout import HoldoutSplit
from targi.data.splits.subgraphs import sample_neighbourhood
from targi.errors import validate_choice, validate_integer
from targi.graph.graph import Graph

MAX_FACTS_PER_ENTITY = 8  # the highest density to which an augmented graph is subsampled
MIN_AUGMENTED_FACTS = 100  # a subsampling step that would leave fewer is skipped


def load_combined_dataset(parts: dict[str, Dataset], repeats: dict[str, int], synthetic: int) -> Dataset:
    """Combine the training graphs of several datasets, and use the first dataset for validation and testing.

    Args:
        parts: The datasets, by name. The targets of each are removed from the training graphs of all.
        repeats: How many times each dataset's graphs are listed, which weights them. The default is 1.
        synthetic: The number of graphs to add from `generate_schema_graph`.
    """
    for name in repeats:
        validate_choice("each name in dataset.repeats", name, parts)
    graphs = []
    for name, dataset in parts.items():
        for graph in dataset.train:
            for other in parts.values():
                graph = remove_triples(graph, other.known, np.concatenate([other.valid, other.test]))
            graphs += [graph] * validate_integer(f"dataset.repeats.{name}", repeats.get(name, 1), 0)
    rng = np.random.default_rng(0)
    graphs += [generate_schema_graph(rng) for _ in range(validate_integer("dataset.synthetic", synthetic, 0))]
    shuffled_graphs = [graphs[index] for index in rng.permutation(len(graphs))]
    evaluation_dataset = next(iter(parts.values()))
    return replace(evaluation_dataset, name=f"several, tested on {evaluation_dataset.name}", train=shuffled_graphs)


def split_augmented_graph(graph: Graph, fraction: float, rng: Generator) -> HoldoutSplit:
    """Randomly augment `graph`, and then apply `hold_out_facts` with a random multiple of `fraction`."""
    # Select some relations, and subsample the largest of them.
    is_selected = rng.random(graph.num_relations) < rng.uniform(0.3, 1.1)
    max_relation_size = sample_log_uniform(rng, 0.02, 0.5) * len(graph.facts)
    keep_probabilities = is_selected * np.minimum(1, max_relation_size / np.maximum(graph.relation_sizes, 1))
    graph = _subsample_facts(graph, rng.random(len(graph.facts)) < keep_probabilities[graph.facts[:, 1]])

    # Restrict the graph to a random neighbourhood.
    entity_count = int(sample_log_uniform(rng, 1000, 7000))
    fan_out = int(sample_log_uniform(rng, 5, 100))
    is_sampled = sample_neighbourhood(graph, entity_count, fan_out, rng)
    graph = _subsample_facts(graph, is_sampled[graph.facts[:, 0]] & is_sampled[graph.facts[:, 2]])

    if rng.random() < 0.5:
        graph = add_derived_relations(graph, int(rng.integers(1, 30)), rng)

    # Subsample to a random number of facts per entity.
    keep_probability = sample_log_uniform(rng, 1.2, MAX_FACTS_PER_ENTITY) * graph.num_entities / len(graph.facts)
    graph = _subsample_facts(graph, rng.random(len(graph.facts)) < keep_probability)
    return hold_out_facts(graph, min(0.9, fraction * rng.uniform(0.3, 1.7)), rng)


def split_augmented_unless_dense(graph: Graph, fraction: float, rng: Generator) -> HoldoutSplit:
    """As `split_augmented_graph`, but do not augment a graph that is denser than any augmented graph would be."""
    if len(graph.facts) > MAX_FACTS_PER_ENTITY * graph.num_entities:
        return hold_out_facts(graph, fraction, rng)
    return split_augmented_graph(graph, fraction, rng)


def _subsample_facts(graph: Graph, is_kept: np.ndarray) -> Graph:
    return graph.extract_subgraph(is_kept) if np.count_nonzero(is_kept) >= MIN_AUGMENTED_FACTS else graph
