import re

from support import run_subprocess


def test_train_help_lists_only_config_groups():
    groups_text = run_subprocess("train", "--help").stdout.split("Config groups")[1].split("Config (key=value)")[0]
    groups = set(re.findall(r"^(\S+): ", groups_text, re.MULTILINE))
    assert {"dataset", "model", "multirun"} <= groups
    assert [group for group in groups if group.startswith(("conf", "src", ".venv"))] == []
