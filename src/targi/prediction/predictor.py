"""The `Predictor`, which answers requests by name for one graph and one calibrated model."""

import copy
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy import ndarray

from targi.audit.auditor import SUSPECT_PROBABILITY, FactAuditor
from targi.audit.features import AuditFeatureExtractor
from targi.cache import store_entry
from targi.calibration.holdout import HoldoutCalibration, fit_holdout_calibration
from targi.calibration.predictions import Predictions
from targi.calibration.query_scorer import ProgressCallback, QueryScorer, ignore_progress
from targi.errors import TargiError, join_truncated, validate_choice, validate_number
from targi.evaluation.scorer import BaseScorer
from targi.evaluation.sparse import create_scorer
from targi.evidence.rule_mining import PathRules
from targi.graph.explanation import EMPTY_EXPLANATION, TRIPLE_COLUMNS, Explanation, Triple
from targi.graph.graph import Graph
from targi.io.amendments import AmendedGraph, DecisionSource, GraphChanges, index_triples
from targi.io.formats import TableSource
from targi.io.lists import ACCEPTED, REJECTED
from targi.io.load import ensure_graph
from targi.models.evidence_inference import PretrainedModel
from targi.models.protocols import GraphModel, SupportsExplanation, SupportsRuleMining
from targi.prediction.candidate_filter import CandidateSource
from targi.prediction.fallback import ModelTask, needs_default_model
from targi.prediction.filtered_answers import find_filtered_answers
from targi.prediction.frames import build_answer_frame, build_score_frame, insert_invalid_rows, mark_decided_rows
from targi.prediction.input_columns import join_input_columns
from targi.prediction.isolated_entities import predict_for_isolated_entity
from targi.prediction.precompile import precompile_kernels
from targi.prediction.requests import (
    BatchPredictionRequest,
    PredictionRequest,
    PredictorRequest,
    RequestBatch,
    RequestResolver,
    ScoringRequest,
)
from targi.prediction.rules import DEFAULT_RULES_PER_RELATION, build_rule_table
from targi.prediction.search import search_facts
from targi.prediction.triple_scoring import diagnose_suspects, score_new_triples
from targi.prediction.undirected import canonicalize_edges, find_undirected_rows
from targi.serialization.mined import (
    load_cached_mined_graph,
    load_mined_graph,
    locate_cached_mined_graph,
    require_mining_model,
    save_mined_graph,
)

MAX_LISTED_KNOWN_ANSWERS = 5  # in the note under a query's answers
MIN_FACTS_TO_KEEP_RULES = 20_000  # a smaller graph is mined and calibrated again in a few seconds
MAX_CHANGED_FRACTION = 0.01  # of a relation's facts; the sampling error of a mined confidence is about as large
DEFAULT_PROBABILITIES_NOTE = (
    "This model was trained on these facts, so those figures and the probabilities are the default model's."
)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Predictor:
    """Predicts and checks the facts of one graph, with calibrated probabilities and explanations.

    Creating one prepares the model for the graph and fits the calibration, so reuse it. It is immutable, thread-safe
    and picklable, and it prints nothing. Every DataFrame that it returns has a list of messages in `attrs["notes"]`,
    which say how reliable the result is and what it leaves out. Entities and relations are given by id or by name.

    Args:
        facts: A `Graph`, or any source that `load_graph` accepts.
        model: A run or model directory, or a model from `load_model`, which is copied. The default is the pre-trained
            evidence model.
        mined: A file from `save_mined`, to skip mining and calibration. It is ignored, with a note, if it does
            not match the graph that `suppose` and `reviewed` give.
        nodes: A node table, as for `load_graph`.
        missing: The fraction of all true facts that the graph is missing, strictly between 0 and 1. By default it is
            estimated.
        suppose: A file or DataFrame of further facts to treat as known. They may name new entities and relations.
        reviewed: A file or DataFrame with the columns `head`, `relation`, `tail` and `decision`. An accepted fact is
            treated as known. A rejected one is removed from the graph, and is never predicted or suggested.

    Attributes:
        graph: The graph, with `suppose` and `reviewed` applied.
        model: The model.
        notes: Messages about the arguments, such as decisions that match nothing.

    Raises:
        TargiError: If an input cannot be read, an argument is invalid, or the model cannot run on the graph.
    """

    graph: Graph
    model: GraphModel
    notes: list[str]
    _scorer: QueryScorer
    _lazy: _LazyComponents
    _calibration: HoldoutCalibration
    _uses_default_probabilities: bool  # whether `_calibration` is the default model's
    _stated_missing: float | None
    _amended: AmendedGraph
    _changes_at_mining: GraphChanges
    _model_notes: list[str]  # the part of `notes` that a review does not change
    _accepted: Graph
    _rejected: Graph
    _rejected_facts: frozenset[Triple]  # also those with a label that `graph` does not index

    def __init__(
        self,
        facts: Graph | TableSource | AmendedGraph,
        model: GraphModel | str | Path | None = None,
        mined: str | Path | None = None,
        *,
        nodes: TableSource | None = None,
        missing: float | None = None,
        suppose: TableSource | None = None,
        reviewed: DecisionSource | None = None,
    ) -> None:
        if missing is not None:
            missing = validate_number("missing", missing, 0, 1, exclusive=True)
        model = _load_or_copy_model(model)
        if isinstance(facts, AmendedGraph):  # from a command or `with_review`, which have read the inputs already
            amended = facts
        else:
            amended = AmendedGraph.read(model.attach_saved_nodes(ensure_graph(facts, nodes)), suppose, reviewed)
        graph = amended.build_model_graph(model.scores_isolated_entities)
        uses_default = needs_default_model(model, graph, "probabilities")
        notes = model.describe_graph_mismatch(amended.graph)
        if mined is not None and amended.graph is not amended.original and not _is_mined_from(mined, graph, model):
            notes.append(f"{mined} is not used, because the supposed or reviewed facts change the graph.")
            mined = None
        model_scorer, calibration = _load_or_fit(graph, model, mined, missing, uses_default)
        vars(self).update(
            model=model,
            _calibration=calibration,
            _uses_default_probabilities=uses_default,
            _stated_missing=missing,
            _changes_at_mining=amended.changes,
            _model_notes=notes,
        )
        self._bind_graph(QueryScorer(model_scorer))
        self._bind_amendments(amended)

    @property
    def missing(self) -> float:
        """The fraction of all true facts that the probabilities assume to be missing, as stated or estimated."""
        return self._calibration.calibration.missing

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        entity: str | None = None,
        top: int = 10,
        explain: bool = False,
        among: CandidateSource | None = None,
        type: str | None = None,
        implied: bool = False,
        search: int | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> pd.DataFrame:
        """Predict the most likely missing facts that match the arguments.

        A relation with a head or a tail is one query, whose answers are ordered by score. Any other combination is a
        search over several queries, whose results are ordered by probability. Pass at most one of `head`, `tail` and
        `entity`; with none, the search covers the graph.

        Args:
            head: The head of the facts.
            relation: The relation of the facts.
            tail: The tail of the facts.
            entity: An entity at either end of the facts.
            top: The maximum number of rows.
            explain: Add the columns `why` and `reason`: each fact's explanation as text, and as data.
            among: The entities that may be answers: a collection of names, a file or a DataFrame. In a search of the
                graph, a fact must have one of them at either end.
            type: Restrict the answers in the same way, to the entities of this type in the node table.
            implied: In a search, list only the facts that a known fact implies through a symmetric or inverse
                relation. By default, a search leaves those out.
            search: The number of queries in a search of the graph. By default it stops after two minutes.
            progress: Called during a search with the number of finished queries, and the expected total.

        Returns:
            A row for each fact, with the columns `query` (always 1), `rank`, `head`, `relation`, `tail`, `score` and
            `probability`, and also `head_name` and `tail_name` if the graph has names.

        Raises:
            TargiError: If a name is unknown or ambiguous, or an argument is invalid.
        """
        request = PredictionRequest.from_options(
            self.graph,
            head=head,
            relation=relation,
            tail=tail,
            entity=entity,
            top=top,
            explain=explain,
            among=among,
            entity_type=type,
            implied=implied,
            search=search,
        )
        return self.run_request(request, progress)

    def answer(
        self,
        queries: TableSource | RequestBatch,
        *,
        top: int = 10,
        explain: bool = False,
        among: CandidateSource | None = None,
        type: str | None = None,
        shard: tuple[int, int] = (1, 1),
        progress: ProgressCallback = ignore_progress,
    ) -> pd.DataFrame:
        """Answer a table of queries.

        Args:
            queries: A file or DataFrame of heads, relations and tails, with `?` for the end to predict.
            top: The maximum number of answers to each query.
            explain: Add the columns `why` and `reason`: each answer's explanation as text, and as data.
            among: The entities that may be answers: a collection of names, a file or a DataFrame.
            type: Restrict the answers to the entities of this type in the node table.
            shard: `(i, n)` answers only part `i`, counted from 1, of `n` equal parts of the queries.
            progress: Called with the number of finished queries, and the total.

        Returns:
            The columns of `predict`, where `query` is the row in `queries`, counted from 1. A query that cannot be
            answered gets one row, with the cause in an added `error` column.

        Raises:
            TargiError: If `queries` cannot be read or has no valid row, or an argument is invalid.
        """
        request = BatchPredictionRequest.from_options(
            self.graph, queries, top=top, explain=explain, among=among, entity_type=type, shard=shard
        )
        return self.run_request(request, progress)

    def score(
        self,
        triples: TableSource | RequestBatch | None = None,
        *,
        relation: str | None = None,
        top: int | None = None,
        explain: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> pd.DataFrame:
        """Estimate the probability that each triple is true, or audit the known facts.

        Args:
            triples: A file or DataFrame of triples, known or new, whose order, index and columns are kept. By
                default, the known facts that were not accepted in a review, by ascending probability.
            relation: Keep only the triples of this relation.
            top: Keep only this many rows.
            explain: Add the evidence for every triple to `why`, and as data in a `reason` column.
            progress: Called with the number of finished triples or queries, and the total.

        Returns:
            A row for each triple, with the columns `head`, `relation`, `tail`, `known`, `score` (the mean of both
            directions) and `probability`, and also `head_name` and `tail_name` if the graph has names. A suspect
            triple has values in `problem`, `suggestion` and `why`, and any replacement by id in `suggested_fact`. A
            row that cannot be scored has the cause in an added `error` column. An accepted triple has probability 1,
            and a rejected one has probability 0 and the problem `rejected`. An input column that has the name of a
            result column gets the prefix `input_`.

        Raises:
            TargiError: If `triples` cannot be read or has no valid row, or an argument is invalid.
        """
        request = ScoringRequest.from_options(self.graph, triples, relation=relation, top=top, explain=explain)
        return self.run_request(request, progress)

    def run_request(self, request: PredictorRequest, progress: ProgressCallback = ignore_progress) -> pd.DataFrame:
        """Run a request that is already validated. The commands use this to report errors before the model is ready.

        Args:
            request: A request from `targi.prediction.requests`, built on a graph with the indices of `graph`.
            progress: Called with the number of finished queries, and the total.

        Returns:
            The result of `predict`, `answer` or `score`, according to the request's type.
        """
        match request:
            case PredictionRequest():
                return self._run_prediction(request, progress)
            case BatchPredictionRequest():
                return self._run_batch_prediction(request, progress)
            case ScoringRequest():
                return self._run_scoring(request, progress)

    def explain(self, head: str, relation: str, tail: str, missing: str | None = "tail") -> Explanation:
        """Explain the evidence for one triple, known or new. A known fact is never cited for itself.

        Args:
            head: The triple's head.
            relation: The triple's relation.
            tail: The triple's tail.
            missing: The end that was predicted: `"head"` or `"tail"`. With None, the direction is the one that `score`
                explains.

        Returns:
            An explanation with a `text`, the `facts` that it cites by id, and its `grounds`: one for each claim.

        Raises:
            TargiError: If a name is unknown or ambiguous, or `missing` has another value.
        """
        triples = np.array([RequestResolver(self.graph).resolve_triple(head, relation, tail)])
        if missing is None:
            triples = self._scorer.orient_for_scoring(triples)
        elif validate_choice("missing", missing, ("head", "tail")) == "head":
            triples = self.graph.invert_triples(triples)
        return self._explain_triples(triples)[0]

    def trust(self) -> pd.DataFrame:
        """Report how well the model ranked the facts that were held out for calibration.

        Returns:
            A row for each relation and direction, by descending MRR, with the columns `relation`, `asked_for` (the
            predicted end), `facts`, `queries`, `hits_at_1`, `hits_at_10` and `mrr`. The metrics are NaN with fewer
            than ten queries.
        """
        table = self._calibration.trust.to_frame(self.graph)
        table.attrs["notes"] = self._format_reliability_notes(np.empty(0, int))
        return table

    def rules(self, relation: str | None = None, *, top: int = DEFAULT_RULES_PER_RELATION) -> pd.DataFrame:
        """List the graph's path rules. If the model mines none, they are the default model's.

        Args:
            relation: List only the rules that predict this relation.
            top: The maximum number of rules for each relation.

        Returns:
            The table that `targi.rules` returns.

        Raises:
            TargiError: If `relation` is unknown, or `top` is not a positive integer.
        """
        return build_rule_table(self.graph, PathRules(**self._get_mined_arrays()), relation, top)

    def with_review(self, reviewed: DecisionSource | None) -> Predictor:
        """Return a `Predictor` with other review decisions. This one is unchanged.

        It is fast if the decisions leave the graph as it is. On a large graph, the rules and the calibration are also
        reused until the decisions change over 1% of some relation's facts.

        Args:
            reviewed: All the decisions, as for the constructor. They replace the earlier ones.

        Raises:
            TargiError: If `reviewed` cannot be read, or rejects every fact.
        """
        amended = self._amended.with_review(reviewed)
        predictor = copy.copy(self)
        if amended.changes != self._amended.changes:
            if not self._can_keep_rules(amended.changes):
                return Predictor(amended, self.model, missing=self._stated_missing)
            graph = amended.build_model_graph(self.model.scores_isolated_entities)
            prepared = require_mining_model(self.model).prepare_from_arrays(graph, self._get_mined_arrays())
            scorer = QueryScorer(create_scorer(self.model, graph, prepared), self._scorer.is_scoring_direction)
            predictor._bind_graph(scorer)
        predictor._bind_amendments(amended)
        return predictor

    def save_mined(self, path: str | Path) -> None:
        """Save the mined rules and the calibration, for the `mined` argument with the same facts and model.

        Args:
            path: The file to write. An existing file is replaced only if it is a mined graph.

        Raises:
            TargiError: If the model mines no rules, or `path` is another kind of file.
        """
        save_mined_graph(Path(path), self.graph, self.model, self._scorer.model_scorer.prepared, self._calibration)

    # Only the constructor and `with_review` call these two, on an instance that no caller has seen yet.

    def _bind_graph(self, scorer: QueryScorer) -> None:
        vars(self).update(graph=scorer.graph, _scorer=scorer, _lazy=_LazyComponents(self.model, scorer))

    def _bind_amendments(self, amended: AmendedGraph) -> None:
        vars(self).update(
            notes=[*amended.format_notes(), *self._model_notes],
            _amended=amended,
            _rejected_facts=frozenset(amended.amendments.rejected),
            _accepted=self.graph.with_facts(index_triples(self.graph, amended.amendments.accepted)),
            _rejected=self.graph.with_facts(index_triples(self.graph, amended.amendments.rejected)),
        )

    def _can_keep_rules(self, changes: GraphChanges) -> bool:
        """Return whether `changes` differ so little from those at mining that the graph's statistics still hold."""
        if len(self.graph.facts) < MIN_FACTS_TO_KEEP_RULES or not isinstance(self.model, SupportsRuleMining):
            return False
        changed_facts = set.union(*changes) ^ set.union(*self._changes_at_mining)
        change_counts = Counter(relation for _, relation, _ in changed_facts)
        sizes = dict(zip(self.graph.relations, self.graph.relation_sizes, strict=True))
        return all(count <= MAX_CHANGED_FRACTION * sizes.get(relation, 0) for relation, count in change_counts.items())

    def _run_prediction(self, request: PredictionRequest, progress: ProgressCallback) -> pd.DataFrame:
        candidates = request.candidates.entities
        if request.isolated_entity is not None:
            return predict_for_isolated_entity(
                self.graph,
                request.isolated_entity,
                request.directed_relations,
                request.top,
                request.explain,
                candidates,
                self._rejected_facts,
            )
        if request.is_single_query:
            queries = request.queries
            answers = self._find_answers(queries, request.top, candidates)
            notes = self._format_query_notes(*queries[0])
        else:
            answers, notes = search_facts(
                request, self._scorer, self._find_answers, self._bound_probabilities, progress
            )
        frame = self._build_answer_frame(answers, request.explain)
        reliability_notes = self._format_reliability_notes(answers.triples[:, 1])
        frame.attrs["notes"] = [*notes, *request.candidates.notes, *reliability_notes]
        return frame

    def _run_batch_prediction(self, request: BatchPredictionRequest, progress: ProgressCallback) -> pd.DataFrame:
        batch = request.batch
        candidates = request.candidates.entities
        answers = self._find_answers(batch.indexed_rows, request.top, candidates, progress)
        answers = answers._replace(query_indices=batch.row_indices[answers.query_indices])
        frame = self._build_answer_frame(answers, request.explain)
        notes = [*self._format_reliability_notes(batch.indexed_rows[:, 1]), *batch.notes, *request.candidates.notes]
        if batch.isolated_queries:
            frames = [frame]
            for row, (label, relation) in batch.isolated_queries.items():
                isolated_frame = predict_for_isolated_entity(
                    self.graph,
                    label,
                    np.array([relation]),
                    request.top,
                    request.explain,
                    candidates,
                    self._rejected_facts,
                )
                frames.append(isolated_frame.assign(query=row + 1))
                notes += isolated_frame.attrs["notes"]
            frame = pd.concat(frames).sort_values("query", kind="stable", ignore_index=True)
        if request.has_error_column:
            frame = insert_invalid_rows(self.graph, frame, (frame["query"] - 1).tolist(), batch.invalid_rows)
        frame.attrs["notes"] = notes
        return frame

    def _run_scoring(self, request: ScoringRequest, progress: ProgressCallback) -> pd.DataFrame:
        batch = request.batch
        triples = self.graph.facts if batch is None else batch.indexed_rows
        is_selected = np.ones(len(triples), bool)
        if batch is None:
            is_canonical = (canonicalize_edges(self.graph, triples) == triples).all(axis=1)
            is_selected = is_canonical & ~self._accepted.contains_triples(triples)
        if request.relation is not None:
            is_selected &= triples[:, 1] == request.relation
        predictions, is_suspect, notes = self._score_triples(triples[is_selected], batch is None, progress)
        order = np.argsort(predictions.probabilities, kind="stable") if batch is None else predictions.query_indices
        rows = order[: request.top]
        predictions = predictions.select_rows(rows)

        diagnoses = {}
        if is_suspect[rows].any():
            extractor = self._lazy.audit_features
            diagnoses = diagnose_suspects(extractor, self._scorer, predictions, is_suspect[rows], self._rejected)
        explanations = None
        if request.explain:
            explanations = self._explain_triples(self._scorer.orient_for_scoring(predictions.triples))
        frame = build_score_frame(self.graph, predictions, diagnoses, explanations)
        if batch is not None:
            notes += batch.notes
            frame = self._complete_score_frame(frame, batch, batch.row_indices[is_selected][rows])[: request.top]
        frame.attrs["notes"] = notes
        return frame

    def _complete_score_frame(self, frame: pd.DataFrame, batch: RequestBatch, row_indices: ndarray) -> pd.DataFrame:
        """Add the invalid rows, the decisions and the caller's columns to the scores of the input's `row_indices`."""
        if batch.invalid_rows:
            frame = insert_invalid_rows(self.graph, frame, row_indices.tolist(), batch.invalid_rows)
            row_indices = np.union1d(row_indices, list(batch.invalid_rows))
        decisions = dict.fromkeys(self._amended.amendments.accepted, ACCEPTED)
        decisions |= dict.fromkeys(self._rejected_facts, REJECTED)
        if decisions:
            facts = frame[list(TRIPLE_COLUMNS)].itertuples(index=False, name=None)
            mark_decided_rows(frame, [decisions.get(fact) for fact in facts])
        return frame if batch.input_frame is None else join_input_columns(batch.input_frame.iloc[row_indices], frame)

    def _score_triples(
        self, triples: ndarray, is_audit: bool, progress: ProgressCallback
    ) -> tuple[Predictions, ndarray, list[str]]:
        """Return a row for each of `triples` `[T, 3]`, a boolean mask `[T]` of the suspects, and notes."""
        predictions = Predictions.from_triples(triples)
        is_known = self.graph.contains_triples(triples)
        is_suspect = np.zeros(len(triples), bool)
        notes = []
        if not is_known.all():
            new = self._calibrate_predictions(score_new_triples(self._scorer, triples[~is_known], progress))
            predictions.scores[~is_known] = new.scores
            predictions.probabilities[~is_known] = new.probabilities
            is_suspect[~is_known] = new.probabilities < SUSPECT_PROBABILITY
            notes += self._format_reliability_notes(new.triples[:, 1])
        if is_known.any():
            auditor = self._lazy.auditor
            known_facts = canonicalize_edges(self.graph, triples[is_known])
            audited, audit_notes = auditor.score_facts(known_facts, progress, check_all_fully=not is_audit)
            predictions.scores[is_known] = audited.scores
            predictions.probabilities[is_known] = audited.probabilities
            is_suspect[is_known] = audited.probabilities <= auditor.suspect_threshold
            notes += audit_notes
        is_suspect &= ~self._accepted.contains_triples(triples) & ~self._rejected.contains_triples(triples)
        return predictions, is_suspect, notes

    def _find_answers(
        self, queries: ndarray, top: int, candidates: ndarray | None, progress: ProgressCallback = ignore_progress
    ) -> Predictions:
        """Return the top answers to `queries` that are candidates and are not rejected, with their probabilities."""
        answers = find_filtered_answers(self._scorer, queries, top, candidates, self._rejected, progress)
        return self._calibrate_predictions(answers, progress)

    def _calibrate_predictions(
        self, predictions: Predictions, progress: ProgressCallback = ignore_progress
    ) -> Predictions:
        """Fill in the probabilities of scored new triples. An undirected edge gets the mean of its two directions."""
        predictions = self._calibrate_directed_triples(predictions, progress)
        rows = find_undirected_rows(self.graph, predictions.triples)
        if len(rows):
            reverse_edges = self._scorer.score_triples(predictions.triples[rows, ::-1])
            reverse_probabilities = self._calibrate_directed_triples(reverse_edges, ignore_progress).probabilities
            predictions.probabilities[rows] = (predictions.probabilities[rows] + reverse_probabilities) / 2
        return predictions

    def _calibrate_directed_triples(self, predictions: Predictions, progress: ProgressCallback) -> Predictions:
        calibrator = self._calibration.calibration
        triples = predictions.triples
        if not self._uses_default_probabilities:
            features = self._scorer.compute_features(triples, predictions.log_softmax, progress)
            return predictions._replace(probabilities=calibrator.predict_probability(features))
        features = self._lazy.default_scorer.compute_features(triples, None, progress)
        probabilities = calibrator.predict_probability(features)
        # The default model cannot score an isolated entity, so those triples keep the chosen model's scores.
        has_isolated = ~self.graph.degrees[triples[:, [0, 2]]].all(axis=1)
        if has_isolated.any():
            features = self._scorer.compute_features(triples[has_isolated], predictions.log_softmax[has_isolated])
            probabilities[has_isolated] = calibrator.predict_probability(features)
        return predictions._replace(probabilities=probabilities)

    def _bound_probabilities(self, queries: ndarray) -> ndarray:
        if self._uses_default_probabilities:
            return np.ones(len(queries))
        return self._scorer.bound_probabilities(queries, self._calibration.calibration)

    def _select_model_scorer(self, task: ModelTask) -> BaseScorer:
        scorer = self._lazy.default_scorer if needs_default_model(self.model, self.graph, task) else self._scorer
        return scorer.model_scorer

    def _explain_triples(self, triples: ndarray) -> list[Explanation]:
        """Explain `triples` `[T, 3]` in the direction given. The default model's explanations are marked as such."""
        model_scorer = self._select_model_scorer("explanations")
        assert isinstance(model_scorer.model, SupportsExplanation)
        explanations = model_scorer.model.explain(model_scorer.encoded, triples)
        if model_scorer is self._scorer.model_scorer:
            return explanations
        return [EMPTY_EXPLANATION.concatenate_with(item, "Supporting evidence: ") for item in explanations]

    def _get_mined_arrays(self) -> dict[str, ndarray]:
        model_scorer = self._select_model_scorer("rules")
        return require_mining_model(model_scorer.model).get_mined_arrays(model_scorer.prepared)

    def _build_answer_frame(self, answers: Predictions, explain: bool) -> pd.DataFrame:
        explanations = self._explain_triples(answers.triples) if explain else None
        triples = self.graph.get_triple_labels(answers.triples)
        return build_answer_frame(
            self.graph, answers.query_indices, triples, answers.scores, answers.probabilities, explanations
        )

    def _format_query_notes(self, entity: int, relation: int) -> list[str]:
        """Return notes on a query's known answers, and on why it is unlikely to be missing one, where they apply."""
        notes = []
        known_answers = self.graph.get_query_answers(entity, relation)
        if len(known_answers):
            names = [self.graph.get_entity_name(answer) for answer in known_answers[:MAX_LISTED_KNOWN_ANSWERS]]
            notes.append(f"Already known, and left out: {join_truncated(names, total_count=len(known_answers))}.")
        if remark := self._scorer.missing_count_estimator.explain_unlikely_query(entity, relation):
            notes.append(remark)
        return notes

    def _format_reliability_notes(self, directed_relations: ndarray) -> list[str]:
        """Return notes on the hold-out metrics of `directed_relations`, and on what the probabilities mean."""
        notes = []
        if summary := self._calibration.trust.format_summary(self.graph, np.unique(directed_relations)):
            notes.append(summary)
        notes.append(self._calibration.probability_note)
        if self._uses_default_probabilities:
            notes.append(DEFAULT_PROBABILITIES_NOTE)
        return notes


class _LazyComponents:
    """The slow components that only some requests need. Predictors with the same graph share one instance."""

    def __init__(self, model: GraphModel, scorer: QueryScorer) -> None:
        self._model = model
        self._scorer = scorer

    @cached_property
    def default_scorer(self) -> QueryScorer:
        return QueryScorer(create_scorer(PretrainedModel(), self._scorer.graph))

    @cached_property
    def audit_features(self) -> AuditFeatureExtractor:
        return AuditFeatureExtractor(self._scorer.missing_count_estimator)

    @cached_property
    def auditor(self) -> FactAuditor:
        model = PretrainedModel() if needs_default_model(self._model, self._scorer.graph, "audit") else self._model
        return FactAuditor(model, self.audit_features).fit()


def _load_or_copy_model(model: GraphModel | str | Path | None) -> GraphModel:
    """Return a model that the caller has no reference to, and so cannot change."""
    if model is None:
        return PretrainedModel()
    if isinstance(model, GraphModel):
        return copy.deepcopy(model)
    from targi.serialization.models import load_model  # imports torch

    return load_model(model)


def _is_mined_from(path: str | Path, graph: Graph, model: GraphModel) -> bool:
    try:
        load_mined_graph(Path(path), graph, model, missing=None)
    except TargiError:
        return False
    return True


def _load_or_fit(
    graph: Graph, model: GraphModel, mined: str | Path | None, missing: float | None, calibrate_default_model: bool
) -> tuple[BaseScorer, HoldoutCalibration]:
    """Prepare the model for the graph and fit the calibration, unless the file `mined` or the cache has the results."""
    if isinstance(model, SupportsRuleMining):
        precompile_kernels(ignore_progress)
    if mined is None:
        cache_path = locate_cached_mined_graph(graph, model, missing)
        prepared, calibration = load_cached_mined_graph(cache_path, graph, model, missing)
    else:
        cache_path = None
        prepared, calibration = load_mined_graph(Path(mined), graph, model, missing)
    # Calibration runs first, so that its graphs are freed before the full graph is prepared.
    if calibration is None:
        calibration = fit_holdout_calibration(PretrainedModel() if calibrate_default_model else model, graph, missing)
    model_scorer = create_scorer(model, graph, prepared)
    if cache_path is not None and prepared is None:
        store_entry(cache_path, lambda path: save_mined_graph(path, graph, model, model_scorer.prepared, calibration))
    return model_scorer, calibration
