"""Test-set evaluation after a hyperparameter search. Trials never use the test set; the best one is tested once."""

import shlex
from pathlib import Path

from hydra.conf import HydraConf
from hydra.experimental.callback import Callback
from omegaconf import DictConfig


def is_search(hydra_config: HydraConf) -> bool:
    """Return whether the sweeper is Optuna's, as opposed to a grid."""
    return "optuna" in str(hydra_config.sweeper.get("_target_")).lower()


class BestTrialTestCallback(Callback):
    """A Hydra callback that tests the trial with the highest validation MRR, and prints its metrics and overrides."""

    def on_multirun_end(self, config: DictConfig, **_: object) -> None:
        if is_search(config.hydra):
            _test_best_trial(Path(config.hydra.sweep.dir))


def _test_best_trial(sweep_directory: Path) -> None:
    # Hydra imports this module at every start, including `--help`, so the slow imports are deferred.
    import yaml

    from targi.evaluation.display import print_metrics
    from targi.files import read_json, write_json
    from targi.serialization.models import load_model
    from targi.training.instantiation import instantiate_component
    from targi.training.run import evaluate_test_split

    trial_results = {path.parent: read_json(path) for path in sorted(sweep_directory.glob("*/results.json"))}
    if not trial_results:
        return
    best_directory = max(trial_results, key=lambda directory: trial_results[directory]["valid"]["mrr"])
    config = yaml.safe_load((best_directory / "config.yaml").read_bytes())
    results = trial_results[best_directory]
    if results["test"] is None:
        model = load_model(best_directory)
        test_metrics = evaluate_test_split(model, instantiate_component("dataset", config["dataset"]))
        results |= {**test_metrics, "valid": results["valid"]}
        write_json(best_directory / "results.json", results)
    print_metrics(results, f"The best of {len(trial_results)} trials, by validation MRR")
    command = shlex.join(["targi", "train", *config["about"]["overrides"]])
    print(f"\nRun directory: {best_directory}\nTo train it again: {command}")
