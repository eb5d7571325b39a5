"""The audit, on a synthetic graph of drugs and diseases with known errors."""

import numpy as np
import pandas as pd
import pytest

from targi import Predictor
from targi.audit import auditor
from targi.audit.error_injection import ERROR_TYPES

TRIPLE_COLUMNS = ["head", "relation", "tail"]
REVERSED_FACTS = [("ill0", "treats", f"drug{index}") for index in (0, 10, 20, 30, 40)]
EXPECTED_PROBLEMS = {
    ("drug3", "affects", "organ3"): "wrong type",
    ("drug5", "made_by", "firm6"): "one answer too many",
    ("lone", "made_by", "organ1"): "wrong type",  # its head has no other fact
}


@pytest.fixture(scope="module")
def predictor():
    rng = np.random.default_rng(0)
    facts = [(f"drug{index}", "made_by", f"firm{index % 10}") for index in range(200)]
    facts += [(f"ill{index}", "affects", f"organ{index % 10}") for index in range(60)]
    facts += [(f"drug{index}", "acts_on", f"organ{index % 10}") for index in range(200)]
    for index in np.arange(200).repeat(2):
        facts.append((f"drug{index}", "treats", f"ill{index % 10 + 10 * rng.integers(1, 6)}"))
    return Predictor(pd.DataFrame(sorted({*facts, *REVERSED_FACTS, *EXPECTED_PROBLEMS})))


@pytest.fixture(scope="module")
def audit(predictor):
    return predictor.score().set_index(TRIPLE_COLUMNS)


def test_audit_flags_repeated_reversed_triples(audit):
    assert set(audit.index[:12]) >= set(REVERSED_FACTS)
    assert audit["probability"][REVERSED_FACTS].max() < 0.75
    row = audit.loc[REVERSED_FACTS[0]]
    assert row["problem"] == "reversed"
    assert row["suggestion"] == "treats(drug0, ill0)"
    assert row["suggested_fact"] == {"head": "drug0", "relation": "treats", "tail": "ill0"}
    assert "ill0" in row["why"]


def test_audit_diagnoses_each_error_type(audit):
    assert audit["problem"][list(EXPECTED_PROBLEMS)].to_dict() == EXPECTED_PROBLEMS
    assert "made_by(drug5, firm5)" in audit["why"]["drug5", "made_by", "firm6"]


def test_audit_accepts_correct_facts(audit):
    assert (audit["problem"] != "").mean() < 0.05
    assert audit["probability"].median() > 0.99


def test_notes_report_coverage_and_recall_by_error_type(audit):
    coverage_note, recall_note, _ = audit.attrs["notes"]
    assert coverage_note.count(str(len(audit))) == 2
    assert [error_type for error_type in ERROR_TYPES if error_type not in recall_note] == []


def test_known_fact_probability_is_independent_of_other_rows(predictor, audit):
    entity_facts = [fact for fact in audit.index if fact[0] == "drug5"]
    columns = ["score", "probability"]
    for facts in (entity_facts[:1], entity_facts):
        frame = predictor.score(pd.DataFrame(facts), explain=True)
        np.testing.assert_allclose(frame[columns], audit.loc[facts, columns], rtol=1e-5)
    assert frame["why"].all()
    assert frame["reason"][1]["grounds"]


def test_full_check_is_limited_to_top_suspects(predictor, monkeypatch):
    monkeypatch.setattr(auditor, "MAX_FULL_CHECKS", 100)
    monkeypatch.setattr(auditor, "MAX_GRAPH_COPIES", 3)
    frame = Predictor(predictor.graph).score().set_index(TRIPLE_COLUMNS)
    assert frame["score"].count() == 100
    assert frame.attrs["notes"][0].startswith("100 ")
    assert frame["probability"].notna().all()
    assert set(frame.index[:20]) >= set(REVERSED_FACTS)
