"""Training with Lightning. The public names are imported on first use, so composing a config is fast."""

from typing import TYPE_CHECKING

from targi.lazy_exports import create_export_hooks

if TYPE_CHECKING:
    from targi.training.callbacks import ARNSCallback
    from targi.training.config import compose_config
    from targi.training.datamodule import LinkPredictionDataModule
    from targi.training.lightning_module import LinkPredictionModule

__all__ = ["ARNSCallback", "LinkPredictionDataModule", "LinkPredictionModule", "compose_config"]

_DEFINING_MODULES = {
    "ARNSCallback": "callbacks",
    "LinkPredictionDataModule": "datamodule",
    "LinkPredictionModule": "lightning_module",
    "compose_config": "config",
}

__getattr__, __dir__ = create_export_hooks(__name__, _DEFINING_MODULES)
