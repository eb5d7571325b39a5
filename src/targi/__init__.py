"""Predict missing facts in knowledge graphs. The public names are imported on first use, so commands start fast."""

from typing import TYPE_CHECKING

from targi.errors import TargiError
from targi.lazy_exports import create_export_hooks

if TYPE_CHECKING:
    from targi.experiments.evaluation import evaluate
    from targi.fitting.pipeline import fit
    from targi.graph.graph import Graph
    from targi.io.load import load_graph
    from targi.prediction.predictor import Predictor
    from targi.prediction.rules import rules
    from targi.serialization.models import load_model

__all__ = ["Graph", "Predictor", "TargiError", "evaluate", "fit", "load_graph", "load_model", "rules"]

_DEFINING_MODULES = {
    "Graph": "graph.graph",
    "load_graph": "io.load",
    "evaluate": "experiments.evaluation",
    "fit": "fitting.pipeline",
    "rules": "prediction.rules",
    "load_model": "serialization.models",
    "Predictor": "prediction.predictor",
}

__getattr__, __dir__ = create_export_hooks(__name__, _DEFINING_MODULES)
