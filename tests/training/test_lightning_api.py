"""The module, the datamodule and the callback under a plain Trainer."""

import gc
import math
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from pytorch_lightning.plugins import MixedPrecision
from support import compose_overrides, read_tensorboard_scalars
from torch.utils._python_dispatch import TorchDispatchMode

from targi import TargiError
from targi.data.synthetic import load_synthetic_dataset
from targi.evaluation.dense import DenseScorer
from targi.evaluation.metrics import evaluate_splits
from targi.graph.statistics.lwd import compute_type_scores
from targi.graph.statistics.topology import PATTERNS
from targi.models.base import Model
from targi.models.losses import Loss
from targi.sampling.curriculum import CurriculumState
from targi.training import ARNSCallback, LinkPredictionDataModule, LinkPredictionModule

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")

DATASET = load_synthetic_dataset(60, seed=0)
SMALL_MODEL = compose_overrides("model.entity_width=16", "model.relation_width=16", "model.draws=2")["model"]


def create_module(**options):
    torch.manual_seed(0)
    return LinkPredictionModule(**{"model": SMALL_MODEL} | options)


def create_datamodule(dataset=DATASET, **options):
    return LinkPredictionDataModule(dataset, **{"steps_per_epoch": 4, "resplits": {"count": 3}} | options)


def create_trainer(*callbacks, **options):
    defaults = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults["enable_checkpointing"] = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return Trainer(callbacks=list(callbacks), **defaults | options)


def assert_same_weights(first_module, second_module):
    torch.testing.assert_close(first_module.state_dict(), second_module.state_dict(), rtol=0, atol=0)


class LossAndGradientRecorder(Callback):
    def __init__(self):
        self.queries = []
        self.losses = []
        self.learning_rates = []
        self.gradients = []

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.queries.append(batch.queries)
        self.losses.append(outputs["loss"].item())

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.learning_rates.append(optimizer.param_groups[0]["lr"])
        self.gradients.append(get_flat_gradient(pl_module))


def get_flat_gradient(module):
    return torch.cat([parameter.grad.to_dense().flatten() for parameter in module.parameters()])


@pytest.fixture(scope="module")
def fitted_run(tmp_path_factory):
    """Three epochs with the sanity check, two loggers, early stopping and checkpoints."""
    directory = tmp_path_factory.mktemp("fitted")
    module = create_module()
    recorder = LossAndGradientRecorder()
    trainer = create_trainer(
        ARNSCallback(ramp_steps=4),
        EarlyStopping("valid/mrr", mode="max"),
        ModelCheckpoint(directory, "{epoch}", monitor="valid/mrr", mode="max", save_top_k=-1),
        LearningRateMonitor(),
        recorder,
        max_epochs=3,
        log_every_n_steps=2,
        logger=[CSVLogger(directory, "csv"), TensorBoardLogger(directory, "tensorboard")],
    )
    trainer.fit(module, create_datamodule())
    return trainer, module, recorder, directory


def read_logged_values(directory, name):
    return pd.read_csv(directory / "csv/version_0/metrics.csv").set_index("step")[name].dropna()


def test_default_trainer_fits_and_writes_a_checkpoint():
    module = create_module(sampler="uniform")
    initial_weight = module.model.entity_out.weight.detach().clone()
    trainer = Trainer(max_epochs=2)
    trainer.fit(module, create_datamodule())
    assert trainer.global_step == 8
    assert not torch.equal(module.model.entity_out.weight, initial_weight)
    assert Path(trainer.checkpoint_callback.best_model_path).is_file()


def test_model_checkpoint_and_early_stopping_monitor_validation_mrr(fitted_run):
    trainer, _, _, directory = fitted_run
    mrr = read_logged_values(directory, "valid/mrr")
    assert trainer.checkpoint_callback.best_model_score.item() == pytest.approx(mrr.max())
    assert trainer.checkpoint_callback.best_model_path.endswith(f"epoch={mrr.argmax()}.ckpt")
    assert trainer.early_stopping_callback.best_score.item() == pytest.approx(mrr.max())


def test_step_metrics_are_logged_every_n_steps(fitted_run):
    _, _, recorder, directory = fitted_run
    expected_values = {
        "train/loss": recorder.losses[1::2],
        "train/learning_rate": recorder.learning_rates[1::2],
        "train/gradient_norm": [gradient.norm().item() for gradient in recorder.gradients[1::2]],
    }
    scalars = read_tensorboard_scalars(directory / "tensorboard/version_0")
    for name, values in expected_values.items():
        expected = dict(zip(range(1, 12, 2), values, strict=True))
        assert read_logged_values(directory, name).to_dict() == pytest.approx(expected, rel=1e-4)
        assert scalars[name] == pytest.approx(expected, rel=1e-4)


def test_epoch_loss_is_the_mean_of_its_steps(fitted_run):
    _, _, recorder, directory = fitted_run
    expected = np.reshape(recorder.losses, (3, 4)).mean(axis=1)
    assert read_logged_values(directory, "loss").tolist() == pytest.approx(expected)


def test_arns_callback_applies_the_curriculum_to_the_logged_mrr(fitted_run):
    _, module, _, directory = fitted_run
    mrr = read_logged_values(directory, "valid/mrr").tolist()
    lwd_fraction = 0.0
    for epoch, step in enumerate((4, 8, 12)):
        beta = 1 + 0.5 * math.tanh((mrr[epoch] - mrr[epoch - 1]) / 0.02) if epoch else 1
        lwd_fraction = 0.3 * lwd_fraction + 0.7 * beta * 0.3 / (1 + math.exp(-step / 4))
        assert read_logged_values(directory, "mix/beta")[step - 1] == pytest.approx(beta)
        assert read_logged_values(directory, "mix/lwd")[step - 1] == pytest.approx(lwd_fraction)
    assert module.sampler.shares["lwd"] == pytest.approx(lwd_fraction)


def test_fit_from_a_checkpoint_ends_with_the_same_weights_and_mix(fitted_run):
    _, expected_module, _, directory = fitted_run
    checkpoint = torch.load(directory / "epoch=0.ckpt", weights_only=True)
    stage = CurriculumState(**checkpoint["callbacks"]["ARNSCallback"])
    assert stage.mrr == pytest.approx(read_logged_values(directory, "valid/mrr")[3])
    module = create_module()
    trainer = create_trainer(ARNSCallback(ramp_steps=4), max_epochs=3)
    trainer.fit(module, create_datamodule(), ckpt_path=directory / "epoch=0.ckpt")
    assert_same_weights(module, expected_module)
    assert module.sampler.shares == expected_module.sampler.shares


def test_load_from_checkpoint_restores_hyperparameters_weights_and_mix(fitted_run):
    _, expected_module, _, directory = fitted_run
    module = LinkPredictionModule.load_from_checkpoint(directory / "epoch=2.ckpt", weights_only=True)
    assert module.hparams["model"] == SMALL_MODEL
    assert module.sampler.shares == expected_module.sampler.shares
    assert_same_weights(module, expected_module)


@pytest.mark.parametrize(("method", "split"), [("validate", "valid"), ("test", "test")])
def test_evaluation_in_batches_matches_the_exact_evaluator(method, split, fitted_run):
    module = fitted_run[1]
    expected = evaluate_splits(DenseScorer(module.model, DATASET.known), DATASET, (split,))[split]
    evaluate = getattr(create_trainer(precision="bf16-mixed"), method)
    (logged,) = evaluate(module, create_datamodule(evaluation_batch_size=7), verbose=False)
    assert logged[f"{split}/mrr"] == pytest.approx(expected["mrr"])
    assert logged[f"{split}/head/mrr"] == pytest.approx(expected["by_direction"]["head"]["mrr"])
    assert logged[f"{split}/seen/mrr"] == pytest.approx(expected["by_novelty"]["seen"]["mrr"])
    assert module.evaluation_results[split]["queries"] == 48


def test_truncated_validation_is_marked_as_estimated(fitted_run):
    module = fitted_run[1]
    trainer = create_trainer(limit_val_batches=2)
    (logged,) = trainer.validate(module, create_datamodule(evaluation_batch_size=7), verbose=False)
    assert logged["valid/estimated"] == 1
    assert module.evaluation_results["valid"]["queries"] == 14


def test_predict_returns_the_top_answers_in_both_directions():
    graph = DATASET.known
    fact = graph.facts[graph.facts[:, 1] == graph.relation_to_index["works_at"]][:1]
    ((head, relation, tail),) = graph.get_triple_labels(fact)
    module = LinkPredictionModule(model="popularity", top_k=3)
    queries = [(head, relation, None), (None, relation, tail)]
    frames = create_trainer().predict(module, create_datamodule(predict_queries=queries, evaluation_batch_size=1))
    tails, heads = frames
    other_tails = pd.DataFrame(graph.get_triple_labels(graph.facts), columns=["head", "relation", "tail"])
    other_tails = other_tails[other_tails["relation"] == relation]["tail"].value_counts()
    other_tails = other_tails.drop(graph.entities[graph.get_query_answers(*fact[0, :2])])
    assert tails["score"][0] == other_tails.max()
    assert tails[["query", "rank", "head"]].to_numpy().tolist() == [[1, rank, head] for rank in (1, 2, 3)]
    assert heads[["query", "rank", "tail"]].to_numpy().tolist() == [[2, rank, tail] for rank in (1, 2, 3)]


def test_arns_sampler_without_its_callback_is_rejected():
    with pytest.raises(TargiError, match=r"callbacks=\[ARNSCallback\(\)\]"):
        create_trainer(max_epochs=1).fit(create_module(), create_datamodule())


def test_arns_callback_without_its_sampler_is_rejected():
    with pytest.raises(TargiError, match="sampler='arns'"):
        create_trainer(ARNSCallback(), max_epochs=1).fit(create_module(sampler="uniform"), create_datamodule())


def test_sampler_with_a_loss_over_all_entities_is_rejected():
    with pytest.raises(TargiError, match="sampled_softmax"):
        create_module(loss="softmax", sampler="arns")


def test_arns_follows_its_schedule_without_validation():
    module = create_module()
    create_trainer(ARNSCallback(ramp_steps=4), max_epochs=1, limit_val_batches=0).fit(module, create_datamodule())
    assert module.sampler.shares["relation"] == pytest.approx(0.7 * 0.3 * math.tanh(1))


def test_gradient_accumulation_averages_distinct_batches():
    single_recorder = LossAndGradientRecorder()
    frozen_optimizer = partial(torch.optim.SGD, lr=0)
    create_trainer(single_recorder, max_epochs=1).fit(
        create_module(sampler="uniform", optimizer=frozen_optimizer), create_datamodule()
    )
    recorder = LossAndGradientRecorder()
    trainer = create_trainer(recorder, max_epochs=2, accumulate_grad_batches=4)
    trainer.fit(create_module(sampler="uniform"), create_datamodule())
    assert len({queries.numpy().tobytes() for queries in recorder.queries}) == 8
    assert recorder.learning_rates == pytest.approx([0.005, 0.0025])
    torch.testing.assert_close(recorder.gradients[0], torch.stack(single_recorder.gradients).mean(0))


def test_max_steps_gives_one_cosine_schedule_across_epochs():
    recorder = LossAndGradientRecorder()
    create_trainer(recorder, max_steps=10).fit(create_module(sampler="uniform"), create_datamodule())
    expected = [0.005 * (1 + math.cos(math.pi * step / 10)) / 2 for step in range(10)]
    assert recorder.learning_rates == pytest.approx(expected)


def test_bfloat16_mixed_precision_follows_float32_with_clipping():
    recorders = {"32-true": LossAndGradientRecorder(), "bf16-mixed": LossAndGradientRecorder()}
    for precision, recorder in recorders.items():
        trainer = create_trainer(recorder, max_epochs=1, precision=precision, gradient_clip_val=0.1)
        trainer.fit(create_module(sampler="uniform", bfloat16=False), create_datamodule())
    assert recorders["bf16-mixed"].losses != recorders["32-true"].losses
    assert recorders["bf16-mixed"].losses == pytest.approx(recorders["32-true"].losses, rel=0.05)


def test_gradient_scaler_is_undone_before_clipping_with_a_fused_optimizer(world_file):
    updates = []
    for plugins in ([], [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=64))]):
        optimizer = partial(torch.optim.SGD, lr=1, fused=True)
        module = create_module(model="complex", sampler="uniform", optimizer=optimizer)
        datamodule = create_datamodule(world_file, steps_per_epoch=1)
        module.adapt_to_data(datamodule)
        initial_weights = torch.nn.utils.parameters_to_vector(module.parameters())
        trainer = create_trainer(max_epochs=1, plugins=plugins, gradient_clip_val=1e-6, limit_val_batches=0)
        trainer.fit(module, datamodule)
        updates.append((torch.nn.utils.parameters_to_vector(module.parameters()) - initial_weights).norm().item())
    assert 0 < updates[0] <= 1e-6
    assert updates[1] == pytest.approx(updates[0], rel=0.01)


class LearnedMarginLoss(Loss):
    """Defines `__call__` and omits `super().__init__()`, as a subclass may."""

    def __init__(self):
        self.margin = torch.nn.Parameter(torch.tensor(1.0))

    def __call__(self, positive, negative, mask):
        return (torch.relu(self.margin - positive + negative) * mask).sum() / mask.sum()


def test_loss_parameter_is_trained_and_checkpointed():
    module = create_module(loss=LearnedMarginLoss(), sampler="uniform", scheduler="constant")
    trainer = create_trainer(max_steps=1)
    trainer.fit(module, create_datamodule())
    trainer.save_checkpoint("last.ckpt")
    restored = LinkPredictionModule.load_from_checkpoint("last.ckpt", loss=LearnedMarginLoss())
    assert restored.loss.margin.item() == pytest.approx(1 - 0.005)  # Adam's first step is the learning rate
    with pytest.raises(TargiError, match=r"pass loss=\.\.\. to load_from_checkpoint"):
        LinkPredictionModule.load_from_checkpoint("last.ckpt")


def test_fitted_model_loads_from_a_checkpoint_with_its_labels(world_file):
    settings = compose_overrides("model=complex", "model.dim=4", "negatives=8", "steps_per_epoch=2")
    module = LinkPredictionModule.from_config(settings)
    trainer = create_trainer(max_epochs=1)
    trainer.fit(module, LinkPredictionDataModule.from_config(settings, dataset=world_file))
    trainer.save_checkpoint("last.ckpt")
    restored = LinkPredictionModule.load_from_checkpoint("last.ckpt")
    restored_datamodule = LinkPredictionDataModule.load_from_checkpoint("last.ckpt")
    (logged,) = create_trainer().validate(restored, restored_datamodule, verbose=False)
    assert restored.model.labels == module.model.labels
    assert logged["valid/mrr"] == pytest.approx(module.evaluation_results["valid"]["mrr"])


def test_model_in_evaluation_mode_is_trained_in_training_mode():
    modules = [create_module(sampler="uniform") for _ in range(2)]
    modules[0].model.eval()
    for module in modules:
        create_trainer(max_steps=2).fit(module, create_datamodule())
    assert_same_weights(*modules)


def test_datamodule_builds_relation_graphs_and_lwd_scores_without_a_model():
    datamodule = create_datamodule()
    batches = list(datamodule.train_dataloader())
    graph = DATASET.train[0]
    assert [batch.split_index for batch in batches] == [0, 1, 2, 0]
    assert batches[3].split is batches[0].split
    assert set(batches[0].split.model_inputs) == set(PATTERNS)
    assert graph.contains_triples(batches[0].queries.T.numpy()).all()
    relations = np.arange(graph.num_directed_relations)
    expected_scores = compute_type_scores(graph).score_tails(relations)
    np.testing.assert_allclose(batches[0].split.sampler_tables.score_tails(relations), expected_scores)


def test_datamodule_holds_no_model_after_fitting():
    datamodule = create_datamodule()
    create_trainer(max_steps=1).fit(create_module(sampler="uniform"), datamodule)
    attributes = [value for name, value in vars(datamodule).items() if name != "trainer"]
    assert not any(
        isinstance(value, Model | LinkPredictionModule) for value in attributes + gc.get_referents(*attributes)
    )


def test_datamodule_takes_its_seed_from_seed_everything(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that the variable is restored afterwards
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    seed_everything(5, verbose=False)
    queries = [next(iter(create_datamodule(seed=seed).train_dataloader())).queries for seed in (None, 5, 0)]
    assert torch.equal(queries[0], queries[1])
    assert not torch.equal(queries[0], queries[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resplits": {"cuont": 1}}, "the nearest is resplits.count"),
        ({"dataset": "nl55"}, "nl55 does not exist"),
        ({"predict_queries": [("a", "b", "c")]}, r"must be \(head, relation, None\)"),
    ],
)
def test_datamodule_rejects_invalid_arguments(options, message):
    with pytest.raises(TargiError, match=message):
        create_datamodule(**options).predict_dataloader()


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.tags = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is not torch.ops.aten.index.Tensor:  # its shape depends on the data only with a boolean index
            self.tags.update(operator.tags)
        return operator(*args, **kwargs or {})


class OperatorRecordingCallback(Callback):
    """Records the operators of the second epoch's steps, when the splits are cached."""

    def __init__(self):
        self.recorder = OperatorRecorder()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.current_epoch:
            self.recorder.__enter__()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if trainer.current_epoch:
            self.recorder.__exit__(None, None, None)


@pytest.mark.parametrize("options", [{"sampler": "mixture"}, {"loss": "softmax"}])
def test_training_step_has_no_operator_that_would_synchronize_a_gpu(options):
    callback = OperatorRecordingCallback()
    trainer = create_trainer(callback, max_epochs=2, gradient_clip_val=0.1, enable_progress_bar=True)
    trainer.fit(create_module(**options), create_datamodule())
    assert torch.Tag.pointwise in callback.recorder.tags
    assert callback.recorder.tags.isdisjoint({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
