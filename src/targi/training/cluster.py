"""Multi-process runs: the ranks that DDP starts, or the tasks of one `srun`.

Each function takes the config's `trainer` section, since it is needed before a Trainer exists.
"""

import os
import signal
from types import FrameType

from lightning_fabric.plugins import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from targi.errors import TargiError
from targi.training.config import ConfigSection

SIGNAL_CHECK_INTERVAL = 10  # batches; each check is a collective operation, which synchronizes the GPUs


def is_distributed(trainer_config: ConfigSection) -> bool:
    """Return whether the run has more than one process."""
    return any(trainer_config.get(name, 1) != 1 for name in ("devices", "num_nodes"))


def is_srun_task(trainer_config: ConfigSection) -> bool:
    """Return whether `srun` started the ranks. A batch script has SLURM's variables too, but not those of a step."""
    return is_distributed(trainer_config) and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def is_leader(trainer_config: ConfigSection) -> bool:
    """Return whether this process has global rank 0."""
    variables = ("SLURM_PROCID",) if is_srun_task(trainer_config) else ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK")
    return not is_distributed(trainer_config) or all(os.environ.get(name, "0") == "0" for name in variables)


def create_cluster_environments(trainer_config: ConfigSection) -> list[ClusterEnvironment]:
    """Return the Trainer's cluster plugin, or no plugin where Lightning should detect the environment."""
    node_count = trainer_config.get("num_nodes", 1)
    if not is_srun_task(trainer_config):
        return [LightningEnvironment()] if node_count == 1 else []
    task_count = int(os.environ["SLURM_STEP_NUM_TASKS"])
    device_count = trainer_config["devices"]
    if type(device_count) is int and device_count > 0 and task_count != node_count * device_count:
        raise TargiError(
            f"srun started {task_count} tasks, but trainer.num_nodes x trainer.devices is {node_count * device_count}"
        )
    os.environ["SLURM_NTASKS_PER_NODE"] = str(task_count // node_count)  # Lightning rejects a plain --ntasks
    # Lightning's automatic requeueing writes separate checkpoints, but a requeued job resumes from the run's.
    return [SLURMEnvironment(auto_requeue=False)]


class SynchronizedStopCallback(Callback):
    """On SIGTERM to any rank, stops all after the same batch. Lightning would broadcast inside its signal handler."""

    def __init__(self) -> None:
        self.is_stop_requested = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self._request_stop)  # Lightning restores the previous handler after the fit

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        if batch_idx % SIGNAL_CHECK_INTERVAL:
            return
        if trainer.strategy.reduce_boolean_decision(self.is_stop_requested, all=False):
            raise SIGTERMException

    def _request_stop(self, signal_number: int, frame: FrameType | None) -> None:
        self.is_stop_requested = True
