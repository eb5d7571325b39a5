"""Running of `targi apply` with decisions that are given as triples."""

import json
from pathlib import Path

from support import run_command

DECISIONS_PATH = "decisions/reviewed.json"
REGISTER = """\
# Field register, checked by hand; keep the column order
subject;predicate;object;source;date;confidence
@ada;knows;Orvel;survey A;2021-03-04;0.90
Orvel;knows;Tamsk;survey A;2021-03-04;0.75
Tamsk;knows;Ulbin;letter 7;2021-04-11;1
@ada;lives_in;Pellmoor;register;2020-12-01;1.00
Orvel;lives_in;Pellmoor;"register; second copy";2020-12-01;0.80
Tamsk;lives_in;Värnwick;register;;0.5
Ulbin;lives_in;Värnwick;letter 7;2021-04-11;.6
Orvel;knows;Tamsk;letter 9;2022-01-19;0.95
Pellmoor;lowest_temperature;-12;station log;2021-01-30;0.99
Värnwick;lowest_temperature;-7;station log;2021-01-30;0.99
@ada;works_for;Nettico;payroll;2021-06-15;0.70
Ulbin;works_for;Nettico;payroll;2021-06-15;
Ulbin;has_badge;007;payroll;2021-06-15;1e-1
"""
REGISTER_REJECTED = [("Orvel", "knows", "Tamsk")]  # has two rows
REGISTER_ACCEPTED = [("@ada", "knows", "=new; 1"), ("Värnwick", "lowest_temperature", "-12")]
REGISTER_CORRECTED = (
    "".join(line for line in REGISTER.splitlines(keepends=True) if not line.startswith("Orvel;knows;Tamsk"))
    + """@ada;knows;"'=new; 1";;;\nVärnwick;lowest_temperature;-12;;;\n"""
)


def write_decisions(accepted=(), rejected=()):
    """Write a decisions file in JSON, in which labels need no escaping, and return its path."""
    records = [
        {"head": head, "relation": relation, "tail": tail, "decision": decision}
        for decision, facts in (("accepted", accepted), ("rejected", rejected))
        for head, relation, tail in sorted(facts)
    ]
    Path(DECISIONS_PATH).parent.mkdir(exist_ok=True)
    Path(DECISIONS_PATH).write_text(json.dumps(records) if records else "")
    return DECISIONS_PATH


def apply_decisions(source, output, accepted=(), rejected=(), *flags):
    """Run `targi apply`, and return the output's path."""
    run_command("apply", source, write_decisions(accepted, rejected), "--out", output, *flags)
    return Path(output)
