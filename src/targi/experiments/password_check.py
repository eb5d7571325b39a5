"""Stops a sweep whose config has a password before Hydra copies that config to `multirun.yaml`."""

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from targi.data.sources import reject_passwords
from targi.errors import TargiError, exit_with_error


class PasswordCheckCallback(Callback):
    """A Hydra callback that applies `reject_passwords` to a sweep's config, including the sweeper's parameters."""

    def on_multirun_start(self, config: DictConfig, **_: object) -> None:
        try:
            reject_passwords(OmegaConf.to_container(config))
        except TargiError as error:  # Hydra would turn an exception into a warning, and continue
            exit_with_error(str(error))
