"""Detection of an explicitly chosen sampler, as opposed to the model's default one."""

import re
from pathlib import Path

import yaml
from hydra.conf import HydraConf

from targi.experiments.naming import get_override_key


def find_sampler_choice(hydra_config: HydraConf) -> str | None:
    """Return the override, ablation or experiment that selects or configures the sampler, if there is one."""
    for override in hydra_config.overrides.task:
        if re.match(r"sampler($|[.@])", get_override_key(override)):
            return override
    directories = [Path(source.path) for source in hydra_config.runtime.config_sources if source.schema == "file"]
    for group in ("ablation", "experiment"):
        option = hydra_config.runtime.choices.get(group)
        path = next(filter(Path.is_file, (directory / group / f"{option}.yaml" for directory in directories)), None)
        if path is not None and _configures_sampler(path):
            return f"{group}={option}"
    return None


def _configures_sampler(config_path: Path) -> bool:
    config = yaml.safe_load(config_path.read_bytes()) or {}
    default_groups = [group for entry in config.get("defaults", []) if isinstance(entry, dict) for group in entry]
    return "sampler" in config or any(group.endswith("/sampler") for group in default_groups)
