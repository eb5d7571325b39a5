"""Training and evaluation on the GPU path. Tests without `requires_gpu` run in Triton's interpreter otherwise."""

import copy
import shutil

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from support import build_random_graph, compose_overrides, instantiate_component, requires_gpu

from targi.evaluation.dense import DenseScorer
from targi.kernels import dispatch
from targi.models.protocols import FittedToGraph
from targi.sampling.uniform import UniformSampler
from targi.training import ARNSCallback, LinkPredictionDataModule, LinkPredictionModule, cuda_graph

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("error:the Triton operator", "error:a CUDA graph")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SMALL_RUN = (
    "dataset=folder",
    "dataset.path=facts.tsv",
    "steps_per_epoch=12",
    "resplits.count=2",
    "optimizer.bfloat16=false",
)
CAPTURABLE_RUNS = [
    "sampler=arns",
    "model=ingram sampler=degree",
    "model.update=paper sampler=self_adversarial",
    "model=ultra resplits.hide._target_=targi.data.splits.connected.hold_out_facts",
    "model=nbfnet",
    "model=complex",
    "model=rotate",
]


class StepRecorder(Callback):
    """Records each step's loss, and whether it ran from a CUDA graph."""

    def __init__(self):
        self.losses = []
        self.is_replayed = []

    def on_before_backward(self, trainer, module, loss):
        self.losses.append(loss.detach())
        self.is_replayed.append("Precomputed" in loss.grad_fn.next_functions[0][0].name())


class SynchronizationDetector(Callback):
    """Makes any synchronisation with the device an error in steps 21 to 27, when both splits have been captured."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        torch.cuda.set_sync_debug_mode("error" if 21 <= batch_idx < 28 else "default")

    def teardown(self, *_, **__):
        torch.cuda.set_sync_debug_mode("default")

    on_exception = teardown


@pytest.fixture(autouse=True)
def copy_facts(world_file, tmp_path):
    shutil.copy(world_file, tmp_path / "facts.tsv")


def fit_module(overrides, callbacks=(), module_arguments=None, **trainer_arguments):
    run_config = compose_overrides(*SMALL_RUN, *overrides.split())
    module = LinkPredictionModule.from_config(run_config, **module_arguments or {})
    recorder = StepRecorder()
    arns = [ARNSCallback()] if "arns" in overrides else []
    trainer = Trainer(
        **{"accelerator": "cuda", "devices": 1, "max_epochs": 2, "num_sanity_val_steps": 0} | trainer_arguments,
        callbacks=[recorder, *arns, *callbacks],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, LinkPredictionDataModule.from_config(run_config))
    return recorder


@pytest.mark.parametrize("overrides", ["targi model.draws=1", "ultra model.layers=1"])
def test_triton_path_gives_the_scores_of_the_cpu(overrides, monkeypatch):
    graph = build_random_graph(0, entities=5, relations=1, facts=8)
    model = instantiate_component("model", *overrides.split())
    queries = np.array([[0, 0], [3, 1], [0, 0]])
    expected = DenseScorer(model, graph).score_queries(queries)
    monkeypatch.setattr(dispatch, "supports_triton", lambda device: True)
    torch.testing.assert_close(
        DenseScorer(model.to(DEVICE), graph).score_queries(queries).cpu(), expected, rtol=1e-4, atol=1e-4
    )


@requires_gpu
@pytest.mark.parametrize("name", ["targi", "ingram", "ultra", "nbfnet", "complex", "rotate", "evidence", "pagerank"])
def test_gpu_gives_the_ranks_of_the_cpu(name, world):
    model = instantiate_component("model", name)
    if isinstance(model, FittedToGraph):
        model.fit_labels([world])
    queries = world.both_ways(world.facts[::20])
    expected = DenseScorer(model, world).compute_ranks(queries, world)
    ranks = DenseScorer(model.cuda(), world).compute_ranks(queries, world)
    assert np.mean(1 / ranks) == pytest.approx(np.mean(1 / expected), abs=0.005)


def test_splits_of_one_graph_have_the_same_signature(monkeypatch):
    monkeypatch.setattr(dispatch, "supports_triton", lambda device: True)
    graph = build_random_graph(0, entities=40, facts=500)
    model = instantiate_component("model", "ultra")
    signatures = {
        cuda_graph.flatten_arguments(model.prepare(graph.with_facts(graph.facts[start:])), []) for start in (0, 1, 2)
    }
    assert len(signatures) == 1


def test_settings_follow_the_mix_and_reject_subclasses():
    class CustomSampler(UniformSampler):
        pass

    mixture = instantiate_component("sampler", "mixture")
    settings = cuda_graph.describe_settings([mixture], {})
    assert cuda_graph.describe_settings([mixture], {}) == settings
    mixture.set_fractions({"uniform": 0.5, "lwd": 0.5})
    assert cuda_graph.describe_settings([mixture], {}) != settings
    mixture.samplers["uniform"] = CustomSampler()
    assert cuda_graph.describe_settings([mixture], {}) is None


@requires_gpu
@pytest.mark.parametrize("overrides", CAPTURABLE_RUNS)
def test_replayed_steps_match_eager_steps(overrides):
    overrides += " optimizer=sgd optimizer.lr=0.002"  # Adam and Adagrad amplify the rounding of atomic additions
    replayed = fit_module(overrides)
    eager = fit_module(overrides, module_arguments={"use_cuda_graphs": False})
    assert sum(replayed.is_replayed) >= 12
    assert not any(eager.is_replayed)
    torch.testing.assert_close(replayed.losses, eager.losses, rtol=2e-3, atol=1e-4)


@requires_gpu
@pytest.mark.parametrize(
    ("trainer_arguments", "is_captured"),
    [({"accumulate_grad_batches": 3}, True), ({"precision": "bf16-mixed"}, True), ({"precision": "16-mixed"}, False)],
)
def test_trainer_options_work_with_and_without_graphs(trainer_arguments, is_captured):
    overrides = "sampler=uniform optimizer=sgd optimizer.lr=0.002"
    replayed = fit_module(overrides, **trainer_arguments)
    eager = fit_module(overrides, module_arguments={"use_cuda_graphs": False}, **trainer_arguments)
    assert any(replayed.is_replayed) == is_captured
    torch.testing.assert_close(replayed.losses, eager.losses, rtol=2e-2, atol=1e-3)


@requires_gpu
@pytest.mark.parametrize("overrides", ["sampler=mixture", "model=nbfnet", "model=rotate"])
def test_step_does_not_synchronize(overrides):
    recorder = fit_module(
        f"{overrides} steps_per_epoch=30", [SynchronizationDetector()], max_epochs=1, gradient_clip_val=0.1
    )
    assert all(recorder.is_replayed[21:28])


@requires_gpu
@pytest.mark.parametrize("overrides", ["sampler=cache", "sampler=mixture loss=sampled_softmax", "model=evidence"])
def test_components_with_dynamic_shapes_run_eagerly(overrides):
    recorder = fit_module(overrides, max_epochs=1)
    assert not any(recorder.is_replayed)
    assert torch.stack(recorder.losses).isfinite().all()


@requires_gpu
def test_module_can_be_copied_during_training():
    copies = []

    class ModuleCopyCallback(Callback):
        def on_train_epoch_end(self, trainer, module):
            copies.append(copy.deepcopy(module))

    fit_module("sampler=uniform", [ModuleCopyCallback()], max_epochs=1)
    assert copies[0].cuda_graphs is None
