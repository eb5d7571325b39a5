"""Our operators beside PyG's and PyKEEN's, and beside this machine's own limits. Needs the `bench` extra."""

import numpy as np
import torch
from hydra.utils import instantiate
from parts import CPU, time_call

from targi.data.benchmarks import locate_benchmark
from targi.data.dataset import read_dataset
from targi.data.splits.connected import hold_out_facts
from targi.evaluation.dense import DenseScorer
from targi.evaluation.metrics import evaluate_splits
from targi.kernels.attention import compute_attention
from targi.models.encoder import EntityAttentionLayer
from targi.sampling.base import KnownFacts
from targi.training import compose_config

DATASET = read_dataset(locate_benchmark("NL-50"))
WIDTH = 128
HEAD_COUNT = 8


def time_attention() -> None:
    """Time the attention layer beside PyG's GATv2, and its kernel beside a memory copy."""
    from torch_geometric.nn import GATv2Conv

    graph = hold_out_facts(DATASET.train[0], 0.25, np.random.default_rng(0))[0]
    edges = instantiate(compose_config()["model"], _convert_="all").prepare(graph).entity_edges
    entities = torch.randn(graph.num_entities, WIDTH).requires_grad_()
    relations = torch.randn(graph.num_directed_relations, 64)
    component = EntityAttentionLayer(WIDTH, WIDTH, 64, HEAD_COUNT, "residual")
    peer = GATv2Conv(WIDTH, WIDTH // HEAD_COUNT, HEAD_COUNT, edge_dim=64)
    target, source, label = edges.segments.list_edges()
    index = torch.stack([source, target])
    time_call(
        "attention layer, forward and backward: ours", lambda: component(entities, relations, edges).sum().backward()
    )
    time_call("the same: PyG GATv2Conv", lambda: peer(entities, index, relations[label]).sum().backward())

    shapes = (len(entities), 3 * WIDTH), (len(relations), 2 * WIDTH), (1, WIDTH), (len(relations), HEAD_COUNT)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    gradient = torch.randn_like(entities)
    time_call(
        "attention kernel alone", lambda: torch.autograd.grad(compute_attention(*inputs, edges), inputs, gradient)
    )
    # It reads two rows an edge in each of its three passes, and reads or writes 18 rows a node.
    source = torch.randn((6 * len(label) + 18 * len(entities)) // 2, WIDTH)
    copy = torch.empty_like(source)
    time_call(f"a copy that moves as many bytes ({2 * source.nbytes / 1e6:.0f} MB)", lambda: copy.copy_(source))


def time_matrix_products() -> None:
    """Time matrix products, which bound a training step from below."""
    for precision in ("highest", "medium"):
        torch.set_float32_matmul_precision(precision)
        for rows, inner, columns in ((4396, WIDTH, 3 * WIDTH), (2048, 2048, 2048)):
            left = torch.randn(rows, inner)
            right = torch.randn(inner, columns)
            name = f"{rows} x {inner} x {columns} product ({2e-9 * rows * inner * columns:.2f} GFLOP), {precision}"
            time_call(name, lambda left=left, right=right: left @ right)
    torch.set_float32_matmul_precision("highest")


def time_pykeen() -> None:
    """Time filtered negative sampling and filtered ranking beside PyKEEN's."""
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import DistMult
    from pykeen.sampling import BasicNegativeSampler
    from pykeen.triples import CoreTriplesFactory

    graph = DATASET.train[0]
    batch = torch.as_tensor(graph.facts[:10_000])
    for filterer in ("bloom", "python-set"):
        peer = BasicNegativeSampler(
            mapped_triples=torch.as_tensor(graph.facts), num_negs_per_pos=10, filtered=True, filterer=filterer
        )
        time_call(f"100,000 filtered uniform negatives: PyKEEN, {filterer}", lambda peer=peer: peer.sample(batch))
    known = KnownFacts.from_graph(graph, CPU)
    component = instantiate(compose_config(["sampler=uniform"])["sampler"])
    heads, relations, _ = batch.T

    def draw_negatives() -> None:
        negatives = component.draw(component.prepare(graph, CPU), heads.repeat(10), relations.repeat(10))
        known.among(heads, relations, negatives.view(10, -1).T)

    time_call("the same: ours, exact", draw_negatives)

    facts, valid, test = map(torch.as_tensor, (DATASET.known.facts, DATASET.valid, DATASET.test))
    model = DistMult(triples_factory=CoreTriplesFactory.create(facts), embedding_dim=32, random_seed=0)
    options = {"additional_filter_triples": [facts, valid], "batch_size": 256, "use_tqdm": False}
    time_call("filtered ranking, DistMult: PyKEEN", lambda: RankBasedEvaluator().evaluate(model, test, **options))
    scorer = DenseScorer(instantiate(compose_config(["model.draws=1"])["model"], _convert_="all"), DATASET.known)
    time_call("the same: ours", lambda: evaluate_splits(scorer, DATASET, ("test",)))


if __name__ == "__main__":
    time_attention()
    time_matrix_products()
    time_pykeen()
