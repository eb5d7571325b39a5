"""The `targi dashboard` command."""

import os
from pathlib import Path


def dashboard(
    directory: Path, /, *, entity: str | None = None, project: str | None = None, group_by: str = "dataset,variant"
) -> None:
    """Create a Weights & Biases workspace for a sweep that ran with logger=wandb, and print its URL.

    Args:
        directory: A sweep directory, or any directory that contains runs.
        entity: The W&B user or team. Default: the runs' logger.entity, otherwise your default entity.
        project: The W&B project. Default: the runs' logger.project.
        group_by: Comma-separated fields to group by: dataset, model, sampler, loss, ablation, variant or seed.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from targi.reporting.workspace import save_workspace

    print(save_workspace(directory.expanduser(), entity, project, group_by.split(",")))
