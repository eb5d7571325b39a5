"""One run: fit, select the best epoch on validation data, test it once and save it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from pytorch_lightning.loggers import Logger, WandbLogger

from targi.data.dataset import Dataset
from targi.errors import TargiError
from targi.evaluation.metrics import collect_provenance, evaluate_splits
from targi.evaluation.results import EvaluationResults, MetricsBySplit
from targi.evaluation.sparse import create_scorer
from targi.files import write_json
from targi.graph.statistics.topology import count_patterns
from targi.models.base import Model
from targi.models.baselines import Popularity
from targi.models.encoder import AttentionEncoder
from targi.models.protocols import FittedToGraph
from targi.serialization.models import load_weights, save_model
from targi.training.checkpoints import create_resume_checkpoint_callback, find_latest_checkpoint
from targi.training.config import ResolvedConfig, get_logged_hyperparameters
from targi.training.datamodule import LinkPredictionDataModule
from targi.training.history import SELECTION_METRIC, History
from targi.training.lightning_module import LinkPredictionModule
from targi.training.loaders import EvaluationLoader
from targi.training.trainer import build_callbacks, build_loggers, build_trainer


@runtime_checkable
class RunLogger(Protocol):
    """A logger that also records the run's start, final results and end."""

    def start_run(self) -> None: ...

    def log_results(self, results: EvaluationResults, model_directory: Path) -> None: ...

    def finish_run(self, exit_code: int) -> None: ...


class TrainingRun:
    """The module and the datamodule of a config. Constructing it validates the config and writes nothing.

    Args:
        config: The resolved config.
        has_checkpoint: Whether the weights will come from a checkpoint. `init` is then read only for a fitted model,
            whose earlier training facts decide the validation targets.
    """

    def __init__(self, config: ResolvedConfig, has_checkpoint: bool = False) -> None:
        self.config = config
        self.module = LinkPredictionModule.from_config(config)
        self.datamodule = LinkPredictionDataModule.from_config(config)
        model = self.module.model
        if config["init"] and (not has_checkpoint or isinstance(model, FittedToGraph)):
            load_weights(model, config["init"])
        is_evaluation_only = config["trainer"].get("max_epochs") == 0
        self.module.adapt_to_data(self.datamodule, will_train=not is_evaluation_only or not config["init"])
        has_weights = any(parameter.requires_grad for parameter in model.parameters())
        if has_weights and is_evaluation_only and not config["init"]:
            raise TargiError("trainer.max_epochs=0 only evaluates, so it needs init= to give the model its weights")
        self.will_train = has_weights and not is_evaluation_only

    def configure_trainer(self, run_directory: Path, job_index: int = 0) -> None:
        """Build the Trainer, its callbacks and its loggers. This validates their configs and writes nothing."""
        self.run_directory = run_directory
        self.history = History(run_directory / "metrics.csv")
        callbacks = build_callbacks(self.config, run_directory)
        # `History` comes before every `ModelCheckpoint`, so that each checkpoint includes the row of its own epoch.
        callbacks = [self.history, *callbacks, create_resume_checkpoint_callback(run_directory / "checkpoints")]
        loggers = build_loggers(self.config, run_directory)
        self.trainer = build_trainer(self.config["trainer"], self.module, callbacks, loggers, run_directory, job_index)

    def train_and_evaluate(self, test: bool = True) -> EvaluationResults | None:
        """Train, from the run directory's checkpoint if there is one. Then evaluate and save the best weights.

        Args:
            test: Whether to evaluate on the test targets.

        Returns:
            The contents of `results.json`, or `None` on a rank other than 0.
        """
        trainer = self.trainer
        loggers = trainer.loggers if trainer.is_global_zero else []
        with _open_loggers(loggers, get_logged_hyperparameters(self.config)):
            if self.will_train:
                self._fit_model()
            test = test and self.datamodule.dataset.has_targets("test")
            if test:
                trainer.test(self.module, self.datamodule, verbose=False)
            if not trainer.is_global_zero:
                return None
            model_directory = self.run_directory / "model"
            model_options = {name: value for name, value in self.config["model"].items() if name != "_target_"}
            save_model(self.module.model, model_options, model_directory)
            results = self._collect_results(test)
            for logger in loggers:
                if isinstance(logger, RunLogger):
                    logger.log_results(results, model_directory)
            write_json(self.run_directory / "results.json", results)  # written last, as it marks the run as finished
            return results

    def _fit_model(self) -> None:
        """Train, and leave the model with the weights of its best validation, or its last weights if it had none."""
        trainer = self.trainer
        checkpoint_path = find_latest_checkpoint(self.run_directory / "checkpoints")
        if self.config["init"] and checkpoint_path is None:
            trainer.validate(self.module, self.datamodule, verbose=False)
        trainer.fit(self.module, self.datamodule, ckpt_path=checkpoint_path, weights_only=True)
        if self.history.rows and SELECTION_METRIC not in self.history.rows[-1]:  # it ended between two validations
            trainer.validate(self.module, self.datamodule, verbose=False)
        if self.history.best_weights:
            self.module.model.load_state_dict(self.history.best_weights)

    def _collect_results(self, was_tested: bool) -> EvaluationResults:
        model = self.module.model.to(self.trainer.strategy.root_device)
        dataset = self.datamodule.dataset
        test_split = cast(EvaluationLoader, self.trainer.test_dataloaders).split if was_tested else None
        model_inputs = test_split.model_inputs if test_split and test_split.dataset is dataset else None
        # The validation loader may only estimate its metrics; these are exact.
        scorer = create_scorer(model, dataset.known, model_inputs)
        metrics = MetricsBySplit(valid=evaluate_splits(scorer, dataset, ("valid",))["valid"], test=None)
        if test_split:
            metrics["test"] = self.module.evaluation_results["test"]
            _add_one_draw_metrics(metrics, model, test_split.dataset, test_split.model_inputs)
        last_row = self.history.rows[-1] if self.history.rows else {"epoch": 0, "step": 0, "seconds": 0.0}
        results = {
            **metrics,
            **collect_provenance(dataset, model.device),
            "steps": int(last_row["step"]),
            "best_epoch": int((self.history.best_row or last_row)["epoch"]),
            "train_seconds": last_row["seconds"],
            "seed": self.config["seed"],
            "topology": count_patterns(dataset.known),
        }
        if dataset.known.num_entities <= self.datamodule.validation.exact_up_to:
            results["popularity_mrr"] = _compute_popularity_mrr(dataset, was_tested)
        return cast(EvaluationResults, results)


def evaluate_test_split(model: Model, dataset: Dataset) -> MetricsBySplit:
    """Return a saved model's `test` metrics and, for an encoder, `test_one_draw`. `valid` is `None`."""
    dataset = dataset.restore_held_out_facts()
    scorer = create_scorer(model, dataset.known)
    metrics = MetricsBySplit(valid=None, test=evaluate_splits(scorer, dataset, ("test",))["test"])
    _add_one_draw_metrics(metrics, model, dataset)
    return metrics


def _add_one_draw_metrics(metrics: MetricsBySplit, model: Model, dataset: Dataset, model_inputs: object = None) -> None:
    """For an encoder, add the test metrics with one draw of its random features, as the papers evaluate."""
    if not isinstance(model, AttentionEncoder):
        return
    draw_count = model.draws
    model.draws = 1
    scorer = create_scorer(model, dataset.known, model_inputs)
    model.draws = draw_count
    metrics["test_one_draw"] = evaluate_splits(scorer, dataset, ("test",))["test"]


def _compute_popularity_mrr(dataset: Dataset, include_test: bool) -> dict[str, float]:
    """Return the popularity baseline's MRR, by split."""
    mrr = {}
    if valid := evaluate_splits(create_scorer(Popularity(), dataset.known), dataset, ("valid",))["valid"]:
        mrr["valid"] = valid["mrr"]
    if include_test:
        dataset = dataset.restore_held_out_facts()
        if test := evaluate_splits(create_scorer(Popularity(), dataset.known), dataset, ("test",))["test"]:
            mrr["test"] = test["mrr"]
    return mrr


@contextmanager
def _open_loggers(loggers: Sequence[Logger], hyperparameters: dict[str, object]) -> Iterator[None]:
    """Lightning never finishes a W&B run, so the next job of a serial sweep would log into this job's run."""
    exit_code = 1
    started_loggers = []
    try:
        for logger in loggers:
            if isinstance(logger, RunLogger):
                logger.start_run()
            logger.log_hyperparams(hyperparameters)
            started_loggers.append(logger)
        yield
        exit_code = 0
    finally:
        for logger in started_loggers:
            if isinstance(logger, RunLogger):
                logger.finish_run(exit_code)
            elif isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code)
