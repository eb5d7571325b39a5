"""The `targi mine` command."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from targi.cli.options import DEFAULT_INPUT_OPTIONS, DEFAULT_MODEL_OPTIONS, FactsArgument, InputOptions, ModelOptions
from targi.cli.predictor_loader import DEFAULT_KNOWLEDGE_OPTIONS, KnowledgeOptions, PredictorLoader, read_input_graph


def mine(
    facts: FactsArgument,
    out: Path,
    /,
    *,
    knowledge: KnowledgeOptions = DEFAULT_KNOWLEDGE_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    model_options: ModelOptions = DEFAULT_MODEL_OPTIONS,
) -> None:
    """Save a graph's mined rules and calibration, for faster predictions.

    Args:
        out: The file to write, or - for standard output. Pass it to `targi predict` as --mined.
    """
    from targi.io.writers import STANDARD_OUTPUT
    from targi.serialization.mined import check_mined_destination
    from targi.terminal import print_note

    if out != STANDARD_OUTPUT:
        check_mined_destination(out)
    graph = read_input_graph(facts, input_options, None, knowledge.suppose, knowledge.reviewed)
    predictor = PredictorLoader(graph, model_options, knowledge=knowledge).create_predictor()
    if out != STANDARD_OUTPUT:
        predictor.save_mined(out)
        print_note(f"Wrote {out}")
        return
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory, "graph.mined")
        predictor.save_mined(temporary_path)
        sys.stdout.buffer.write(temporary_path.read_bytes())
