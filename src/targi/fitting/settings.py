"""The schema of `conf/fit.yaml`, which configures `targi fit`."""

from typing import NotRequired, TypedDict, cast

from omegaconf import OmegaConf

from targi.ensemble.reranker import RerankerConfig
from targi.files import PROJECT_ROOT


class SourceRecipe(TypedDict):
    """How to train one model as a source."""

    overrides: list[str]  # of `conf/config.yaml`
    choices: list[str]  # alternative overrides of one hyperparameter, in the order of its values
    passes: float  # epochs over the facts
    least_density: NotRequired[float]  # the minimum number of facts per entity
    most_entities: NotRequired[int]  # the maximum number of entities with facts


class RerankerTrainingConfig(TypedDict):
    """The settings of the reranker's AdamW optimizer."""

    steps: int  # the maximum number of steps
    passes: int  # the maximum number of epochs over the queries
    batch: int  # queries per step
    lr: float
    weight_decay: float
    relation_decay: float  # the weight decay of the relation embedding


class FitConfig(TypedDict):
    """The contents of `conf/fit.yaml`."""

    trained: dict[str, SourceRecipe]  # by source name, in training order
    reranker: RerankerConfig
    weighing: RerankerTrainingConfig


def load_fit_config() -> FitConfig:
    """Read `conf/fit.yaml`."""
    return cast(FitConfig, OmegaConf.to_container(OmegaConf.load(PROJECT_ROOT / "conf/fit.yaml")))
