"""The `targi shards` command, which answers a file of queries as a Hydra sweep over its shards."""

from pathlib import Path

from omegaconf import DictConfig

from targi.errors import TargiError
from targi.experiments.launch import launch_jobs


def run_hydra_command(arguments: list[str]) -> None:
    """Launch one job per shard. `arguments` are Hydra's flags and overrides of `conf/shards.yaml`."""
    launch_jobs("shards", answer_shard, arguments)


def answer_shard(config: DictConfig) -> None:
    """Answer the queries of shard `config.shard`, and write them to a Parquet file in `config.out`."""
    from targi.cli.results import count_invalid_rows, emit_results
    from targi.io.load import read_graph
    from targi.io.options import ReadKeywords, ReadOptions
    from targi.io.writers import check_output_path
    from targi.prediction.predictor import Predictor
    from targi.terminal import print_note

    output_directory = Path(str(config.out))
    suffix = f"-of-{config.shards:05}.parquet"
    if any(not path.name.endswith(suffix) for path in output_directory.glob("*.parquet")):
        raise TargiError(
            f"out={output_directory} contains other Parquet files, which would be read together with the shards; "
            "choose a new directory"
        )
    shard_number = config.shard + 1  # `Predictor.answer` and the file names count from 1
    output_path = output_directory / f"{shard_number:05}{suffix}"
    check_output_path(output_path)
    keywords = {name: config[name] for name in ReadKeywords.__annotations__}
    options = ReadOptions(config.columns, **keywords, caller="shards")
    read_result = read_graph(str(config.facts), options, config.nodes)
    for note in read_result.notes:
        print_note(note)
    predictor = Predictor(read_result.graph, config.model, config.mined)
    frame = predictor.answer(
        str(config.queries), top=config.top, explain=config.explain, shard=(shard_number, config.shards)
    )
    emit_results(frame, predictor.graph, output_path)
    if invalid_count := count_invalid_rows(frame):
        raise TargiError(f"{invalid_count:,} queries were not answered; see the `error` column of {output_path}")
