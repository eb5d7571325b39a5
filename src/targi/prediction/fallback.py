"""The decision to use the default model for a task that the chosen model cannot do."""

from typing import Literal

from targi.calibration.holdout import can_calibrate
from targi.graph.graph import Graph
from targi.models.protocols import FittedToGraph, GraphModel, SupportsExplanation, SupportsRuleMining

type ModelTask = Literal["probabilities", "audit", "explanations", "rules"]


def needs_default_model(model: GraphModel, graph: Graph, task: ModelTask) -> bool:
    """Return whether the default model must replace `model` for `task` on `graph`."""
    match task:
        case "probabilities":
            return not can_calibrate(model, graph)
        case "audit":  # a model that was fitted on these facts has learned their errors too
            return isinstance(model, FittedToGraph) and bool(model.is_used_for_fitting(graph, graph.facts).any())
        case "explanations":
            return not isinstance(model, SupportsExplanation)
        case "rules":
            return not isinstance(model, SupportsRuleMining)
