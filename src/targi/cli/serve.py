"""The `targi serve` command."""

import os
import secrets
from functools import partial
from pathlib import Path
from urllib.parse import quote

from targi.cli.options import DEFAULT_INPUT_OPTIONS, DEFAULT_MODEL_OPTIONS, FactsArgument, InputOptions, ModelOptions
from targi.cli.results import MissingOption
from targi.errors import TargiError, validate_number

DEFAULT_PORT = 8737
TOKEN_BYTE_COUNT = 24
LOOPBACK_BY_WILDCARD_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # a browser cannot open a wildcard address


def serve(
    facts: FactsArgument,
    /,
    *,
    port: int = DEFAULT_PORT,
    host: str = "127.0.0.1",
    reviewed: Path | None = None,
    missing: MissingOption = None,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    model_options: ModelOptions = DEFAULT_MODEL_OPTIONS,
) -> None:
    """Serve review pages and a JSON API for a graph.

    Args:
        port: The port to listen on. 0 selects any free port.
        host: The address to listen on. A non-loopback address accepts unencrypted connections from other machines.
        reviewed: The CSV or TSV file that decisions are appended to. Default: ./NAME.reviewed.csv for facts NAME.csv.
    """
    try:
        import fastapi  # noqa: F401
        import uvicorn  # noqa: F401
    except ImportError as error:
        raise TargiError("serve is an extra; install it in the clone with pip install '.[serve]'") from error
    from targi.files import exit_cleanly_on_sigterm
    from targi.io.input_files import STANDARD_INPUT
    from targi.io.load import read_graph
    from targi.server.decision_paths import SourceIdentity, claim_decision_path, get_default_decision_path
    from targi.terminal import print_note, show_progress_bar

    if missing is not None:
        validate_number("--missing", missing, 0, 1, exclusive=True)
    if facts == STANDARD_INPUT and reviewed is None:
        raise TargiError("a graph from standard input has no name, so choose its decision file with --reviewed")
    source = SourceIdentity.from_source(facts, input_options.read_options.query)
    default_path = get_default_decision_path(source)
    _validate_decisions_path(reviewed or default_path, facts, input_options.nodes)
    with show_progress_bar("Reading"):
        read_result = read_graph(facts, input_options.read_options, input_options.nodes)
        # These imports are slow, so they follow the input's validation and run while the progress bar is shown.
        from targi.prediction.predictor import Predictor
        from targi.server.app import BackgroundServer, create_listener
        from targi.server.decisions import DecisionFile
        from targi.server.middleware import is_loopback
        from targi.server.state import ServerState

    model = model_options.load_unless_default()
    graph = read_result.graph if model is None else model.attach_saved_nodes(read_result.graph)
    create_predictor = partial(Predictor, graph, model, missing=missing)
    layout_notes = [layout.describe_columns() for layout in read_result.layouts]
    unique_notes = list(dict.fromkeys([*layout_notes, *read_result.notes]))
    decisions_path = reviewed or claim_decision_path(source, graph)
    _validate_decisions_path(decisions_path, facts, input_options.nodes)
    decisions = DecisionFile(decisions_path, graph)
    state = ServerState(source.graph_name, graph, unique_notes, decisions, create_predictor, facts)
    token = os.environ.get("TARGI_TOKEN") or secrets.token_urlsafe(TOKEN_BYTE_COUNT)
    listener = create_listener(host, port)
    for note in [*read_result.notes, *decisions.notes]:
        print_note(note)
    if reviewed is None and decisions_path != default_path:
        print_note(f"{default_path} is for another graph of this name, so this graph uses {decisions_path}.")
    if not is_loopback(host):
        print_note("Other machines can reach this server, and its traffic is not encrypted.")
    with exit_cleanly_on_sigterm(), BackgroundServer(state, listener, host, token) as server:
        print(_build_login_url(host, listener.getsockname()[1], token), flush=True)
        with show_progress_bar("Learning the graph"):
            state.prepare()
        for note in state.predictor.notes:
            print_note(note)
        print_note(f"Ready. Decisions are saved to {decisions_path}. Ctrl-C stops the server.")
        server.thread.join()


def _build_login_url(host: str, port: int, token: str) -> str:
    host = LOOPBACK_BY_WILDCARD_HOST.get(host, host)
    url_host = f"[{host}]" if ":" in host else host
    return f"http://{url_host}:{port}/?token={quote(token, safe='')}"


def _validate_decisions_path(decisions_path: Path, *input_paths: str | None) -> None:
    """Reject a path that is an input file, matches an input glob, or is inside an input directory.

    Decisions written there would modify an input, or be read as facts on the next start.
    """
    from targi.io.writers import check_outside_inputs

    try:
        check_outside_inputs(decisions_path.expanduser(), *input_paths)
    except TargiError as error:
        raise TargiError(f"{decisions_path} would be among the inputs; choose another file with --reviewed") from error
