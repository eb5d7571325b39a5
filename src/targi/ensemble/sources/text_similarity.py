"""Candidates and features from text vectors, by similarity-weighted k-nearest-neighbor voting.

A query's *peers* are the known heads of its relation whose vectors are most similar to its head's. Each peer votes for
its answers. Similarity is the cosine. A *group* is the set of edges of one entity and one directed relation.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.ensemble.sources.base import CandidateProposal
from targi.graph.graph import Graph
from targi.kernels.adjacency import NO_GROUP, find_group, get_entity_edges, get_group_edges
from targi.kernels.jit import jit_kernel, jit_subroutine
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import binary_search, dot_rows
from targi.kernels.topk import PADDING, TopKBuffer, insert_top_k

# Each query has one mean vector for each of these sets of entities.
CENTROIDS = ("head", "peers", "peers_answers", "known_answers", "neighbours", "relation_tails")
SIMILARITY_COLUMNS = (
    *(f"similarity_to_{centroid}" for centroid in CENTROIDS),
    "similarity_z_score",  # the similarity to the head, standardized by the relation's statistics
    "mean_similarity",  # between the relation's heads and their answers
    "nearest_peer",  # the similarity between the head and its nearest peer
    "votes",  # the square root of the candidate's fraction of the vote
    "nearest_voter",  # the similarity between the head and the nearest peer that votes for the candidate
    "nearest_answer",  # the candidate's highest similarity to a known answer
    "nearest_head",  # the head's highest similarity to a known head of the candidate
)
# Indices into CENTROIDS and SIMILARITY_COLUMNS.
HEAD, PEERS, PEER_ANSWERS, KNOWN_ANSWERS, GRAPH_NEIGHBORS, RELATION_TAILS = range(len(CENTROIDS))
Z_SCORE, MEAN_SIMILARITY, NEAREST_PEER, VOTES, NEAREST_VOTER, NEAREST_ANSWER, NEAREST_HEAD = range(
    len(CENTROIDS), len(SIMILARITY_COLUMNS)
)

PEER_COUNT = 24
MAX_ANSWERS_PER_PEER = 32
RELATION_SAMPLE_SIZE = 512  # heads of each relation that are possible peers, besides the head's nearest neighbors
EDGE_SAMPLE_SIZE = 6  # edges that represent a larger set in a mean or a maximum
INVERSE_TEMPERATURE = 8.0  # of the softmax over peers; a similarity that is lower by 0.1 about halves a peer's vote
VOTE_PROPOSAL_COUNT = 16
NEIGHBOR_PROPOSAL_COUNT = 8  # for the neighbors of the head, and again for the neighbors of its known answers
STD_SMOOTHING = 0.05  # added to a relation's standard deviation, so that a few equal values give no extreme z-scores


class TextVectorSpace(NamedTuple):
    """The text vectors of one graph, with statistics of a random sample of each directed relation's facts."""

    adjacency: Adjacency
    vectors: ndarray  # [N, D] of unit length
    neighbors: ndarray  # [N, K] each entity's nearest neighbors
    sampled_groups: ndarray  # [2R, RELATION_SAMPLE_SIZE] padded with NO_GROUP
    tail_centroids: ndarray  # [2R, D] the mean over one random answer of each sampled group
    similarity_moments: ndarray  # [2R, 2] the mean and standard deviation of those answers' similarity to their heads

    @classmethod
    def from_graph(cls, graph: Graph, vectors: ndarray, neighbors: ndarray) -> Self:
        adjacency = graph.adjacency
        rng = np.random.default_rng(0)
        relation_count = graph.num_directed_relations
        sampled_groups = np.full((relation_count, RELATION_SAMPLE_SIZE), NO_GROUP)
        tail_centroids = np.zeros((relation_count, vectors.shape[1]), np.float32)
        similarity_moments = np.ones((relation_count, 2), np.float32)
        for relation, shuffled_groups in enumerate(graph.shuffle_groups_by_relation(rng)):
            groups = shuffled_groups[:RELATION_SAMPLE_SIZE]
            if not len(groups):
                continue
            edges = rng.integers(adjacency.edge_offsets[groups], adjacency.edge_offsets[groups + 1])
            answer_vectors = vectors[adjacency.target[edges]]
            similarities = (vectors[adjacency.entity[groups]] * answer_vectors).sum(1)
            sampled_groups[relation, : len(groups)] = groups
            tail_centroids[relation] = answer_vectors.mean(0)
            similarity_moments[relation] = similarities.mean(), similarities.std() + STD_SMOOTHING
        return cls(adjacency, vectors, neighbors, sampled_groups, tail_centroids, similarity_moments)


class PeerVotes(NamedTuple):
    """The distinct answers of each query's peers. `A` is `PEER_COUNT * MAX_ANSWERS_PER_PEER`."""

    entities: ndarray  # [Q, A] padded with PADDING
    fractions: ndarray  # [Q, A] the total softmax weight of the peers that have the answer
    voter_similarities: ndarray  # [Q, A] the similarity between the head and the nearest of those peers
    top_k: TopKBuffer  # the answers with the largest fractions


def propose_similar_candidates(space: TextVectorSpace, queries: ndarray) -> CandidateProposal:
    """Propose the peers' top answers, and the nearest neighbors of the known answers and of the head.

    The features are `SIMILARITY_COLUMNS`.
    """
    query_count = len(queries)
    shape = query_count, PEER_COUNT * MAX_ANSWERS_PER_PEER
    votes = PeerVotes(
        entities=np.full(shape, PADDING),
        fractions=np.zeros(shape, np.float32),
        voter_similarities=np.zeros(shape, np.float32),
        top_k=TopKBuffer.create_empty(query_count, VOTE_PROPOSAL_COUNT),
    )
    peers = TopKBuffer.create_empty(query_count, PEER_COUNT)
    centroids = np.zeros((query_count, len(CENTROIDS), space.vectors.shape[1]), np.float32)
    vote_slots = np.zeros(len(space.vectors), np.int16)
    _compute_votes_and_centroids(space, queries, peers, votes, centroids, vote_slots)

    answer_neighbors = TopKBuffer.create_empty(query_count, NEIGHBOR_PROPOSAL_COUNT)
    _find_answer_neighbors(space, queries, centroids, answer_neighbors)
    head_neighbors = space.neighbors[queries[:, 0], : NEIGHBOR_PROPOSAL_COUNT + 1]  # one of them is the head itself

    def compute_features(candidates: ndarray) -> ndarray:
        features = np.zeros((*candidates.shape, len(SIMILARITY_COLUMNS)), np.float32)
        _fill_features(space, queries, votes, centroids, candidates, vote_slots, features)
        return features

    return CandidateProposal(np.hstack([votes.top_k.item, answer_neighbors.item, head_neighbors]), compute_features)


@jit_kernel
def _compute_votes_and_centroids(
    space: TextVectorSpace,
    queries: ndarray,
    peers: TopKBuffer,
    votes: PeerVotes,
    centroids: ndarray,
    vote_slots: ndarray,
) -> None:
    """Fill `peers`, `votes` and `centroids` `[Q, len(CENTROIDS), D]`.

    The buffer `vote_slots` `[N]` maps an entity to its column in `votes` plus one. It is zero on entry and on return.
    """
    adjacency = space.adjacency
    vectors = space.vectors
    for row in range(len(queries)):
        head = queries[row, 0]
        relation = queries[row, 1]
        answer_count = 0
        _find_peers(space, head, relation, peers, row)
        normalizer = np.float32(0)
        for similarity in peers.value[row]:
            normalizer += np.exp(INVERSE_TEMPERATURE * similarity)

        for peer_index, group in enumerate(peers.item[row]):
            if group == NO_GROUP:
                break
            similarity = peers.value[row, peer_index]
            weight = np.exp(INVERSE_TEMPERATURE * similarity) / normalizer
            _add_vector(centroids[row, PEERS], vectors, np.int64(adjacency.entity[group]), weight)
            _add_target_mean(centroids[row, PEER_ANSWERS], space, get_group_edges(adjacency, group), weight)
            for edge in _subsample_edges(get_group_edges(adjacency, group), MAX_ANSWERS_PER_PEER):
                answer = adjacency.target[edge]
                if not vote_slots[answer]:  # the peers are sorted, so an answer's first voter is its nearest
                    votes.entities[row, answer_count] = answer
                    votes.voter_similarities[row, answer_count] = similarity
                    answer_count += 1
                    vote_slots[answer] = answer_count
                votes.fractions[row, vote_slots[answer] - 1] += weight
        for index in range(answer_count):
            vote_slots[votes.entities[row, index]] = 0
            insert_top_k(votes.top_k, row, votes.entities[row, index], votes.fractions[row, index])

        _add_vector(centroids[row, HEAD], vectors, head, 1.0)
        _add_vector(centroids[row, RELATION_TAILS], space.tail_centroids, relation, 1.0)
        answer_edges = get_group_edges(adjacency, find_group(adjacency, head, relation))
        _add_target_mean(centroids[row, KNOWN_ANSWERS], space, answer_edges, 1.0)
        _add_target_mean(centroids[row, GRAPH_NEIGHBORS], space, get_entity_edges(adjacency, head), 1.0)


@jit_kernel
def _find_answer_neighbors(space: TextVectorSpace, queries: ndarray, centroids: ndarray, top_k: TopKBuffer) -> None:
    """Fill `top_k` with new answers that are neighbors of the known ones. These may be isolated entities."""
    adjacency = space.adjacency
    for row in range(len(queries)):
        edges = get_group_edges(adjacency, find_group(adjacency, queries[row, 0], queries[row, 1]))
        for edge in _subsample_edges(edges, EDGE_SAMPLE_SIZE):
            for neighbor in space.neighbors[adjacency.target[edge]]:
                if neighbor != PADDING and binary_search(adjacency.target, edges.start, edges.stop, neighbor) < 0:
                    similarity = dot_rows(centroids[row], np.int64(KNOWN_ANSWERS), space.vectors, neighbor)
                    insert_top_k(top_k, row, neighbor, similarity)


@jit_subroutine
def _find_peers(space: TextVectorSpace, head: int, relation: int, peers: TopKBuffer, row: int) -> None:
    """Fill a `row` of `peers` with the peers' groups for `relation`, ranked by their entity's similarity to `head`."""
    for neighbor in space.neighbors[head]:
        if neighbor != PADDING:
            _insert_peer(space, head, np.int64(find_group(space.adjacency, neighbor, relation)), peers, row)
    for group in space.sampled_groups[relation]:
        _insert_peer(space, head, group, peers, row)


@jit_subroutine
def _insert_peer(space: TextVectorSpace, head: int, group: int | np.int64, peers: TopKBuffer, row: int) -> None:
    if group != NO_GROUP and space.adjacency.entity[group] != head:
        similarity = dot_rows(space.vectors, head, space.vectors, np.int64(space.adjacency.entity[group]))
        insert_top_k(peers, row, group, similarity)


@jit_kernel
def _fill_features(
    space: TextVectorSpace,
    queries: ndarray,
    votes: PeerVotes,
    centroids: ndarray,
    candidates: ndarray,
    vote_slots: ndarray,
    features: ndarray,
) -> None:
    """Write `SIMILARITY_COLUMNS` to `features`. `vote_slots` is as in `_compute_votes_and_centroids`."""
    adjacency = space.adjacency
    directed_relation_count = len(space.sampled_groups)
    for row in range(len(queries)):
        head = queries[row, 0]
        relation = queries[row, 1]
        inverse_relation = (relation + directed_relation_count // 2) % directed_relation_count
        query_centroids = centroids[row]
        answer_count = 0
        while answer_count < votes.entities.shape[1] and votes.entities[row, answer_count] != PADDING:
            vote_slots[votes.entities[row, answer_count]] = answer_count + 1
            answer_count += 1
        answer_edges = get_group_edges(adjacency, find_group(adjacency, head, relation))

        for index, candidate in enumerate(candidates[row]):
            if candidate == PADDING:
                break
            values = features[row, index]
            for centroid in range(len(CENTROIDS)):
                values[centroid] = dot_rows(query_centroids, centroid, space.vectors, candidate)
            values[MEAN_SIMILARITY] = space.similarity_moments[relation, 0]
            values[Z_SCORE] = (values[HEAD] - values[MEAN_SIMILARITY]) / space.similarity_moments[relation, 1]
            values[NEAREST_PEER] = max(votes.voter_similarities[row, 0], 0)
            if vote_slots[candidate]:
                values[VOTES] = np.sqrt(votes.fractions[row, vote_slots[candidate] - 1])
                values[NEAREST_VOTER] = votes.voter_similarities[row, vote_slots[candidate] - 1]
            values[NEAREST_ANSWER] = _compute_max_similarity(space, candidate, answer_edges)
            head_edges = get_group_edges(adjacency, find_group(adjacency, candidate, inverse_relation))
            values[NEAREST_HEAD] = _compute_max_similarity(space, head, head_edges)

        for index in range(answer_count):
            vote_slots[votes.entities[row, index]] = 0


@jit_subroutine
def _subsample_edges(edges: range, max_count: int) -> range:
    """Return at most `max_count` evenly spaced `edges`."""
    stride = 1 + (edges.stop - edges.start - 1) // max_count if edges.stop > edges.start else 1
    return range(edges.start, edges.stop, stride)


@jit_subroutine
def _compute_max_similarity(space: TextVectorSpace, entity: int, edges: range) -> np.float32:
    """Return the highest similarity between `entity` and a sample of the targets of `edges`, or 0 if that is higher."""
    max_similarity = np.float32(0)
    for edge in _subsample_edges(edges, EDGE_SAMPLE_SIZE):
        similarity = dot_rows(space.vectors, entity, space.vectors, np.int64(space.adjacency.target[edge]))
        max_similarity = max(max_similarity, similarity)
    return max_similarity


@jit_subroutine
def _add_target_mean(total: ndarray, space: TextVectorSpace, edges: range, weight: float) -> None:
    """Add `weight` times the mean vector of a sample of the targets of `edges` to `total`."""
    sample = _subsample_edges(edges, EDGE_SAMPLE_SIZE)
    for edge in sample:
        _add_vector(total, space.vectors, np.int64(space.adjacency.target[edge]), weight / len(sample))


@jit_subroutine
def _add_vector(total: ndarray, vectors: ndarray, row: int | np.int64, weight: float) -> None:
    for index in range(len(total)):
        total[index] += np.float32(weight) * vectors[row, index]
