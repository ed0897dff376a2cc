"""Tables under a budget: the noised summary, and the split that one row cannot change."""

import json

import numpy as np
import pytest
import torch

from peer.data import tables
from peer.data.labels import hold_out
from peer.data.records import Dataset, Samples
from peer.privacy.budget import Budget
from protocol.config.settings import Data, Privacy
from protocol.errors import InputError

BUDGET = Privacy(epsilon=8)
DATA = Data(label="ill", holdout="content")
ODD = "0,999999999,unheard-of,1900-01-01,,rare-illness\n"


def table(path, rows=2000, extra=""):
    random = np.random.default_rng(0)
    lines = [
        f"{row},{random.normal(37, 0.7):.2f},{random.choice(['east', 'west'])},"
        f"20{random.integers(10, 24)}-06-01,{random.choice(['', '-250'])},{random.choice(['no', 'yes'])}\n"
        for row in range(rows)
    ]
    path.write_text("id,temperature,ward,seen,balance,ill\n" + extra + "".join(lines))
    return str(path)


def summarized(source, out, privacy=BUDGET, data=DATA):
    warnings = tables.write_summary(data, source, out, privacy)
    return data.model_copy(update={"summaries": (str(out),)}), warnings


def test_a_noised_summary_gives_a_usable_encoding_and_hides_what_one_row_has(tmp_path):
    source = table(tmp_path / "north.csv", extra=ODD)
    data, warnings = summarized(source, tmp_path / "north.json", data=DATA.model_copy(update={"test": "any"}))
    text = (tmp_path / "north.json").read_text()
    assert "unheard" not in text and "rare-illness" not in text and "--classes" in warnings[-1][1]
    record = tables.blank(data, None, BUDGET).preprocessing
    features = {feature["name"]: feature for feature in record["features"]}
    assert record["classes"] == ["no", "yes"] and record["left_out"] == ["id"]
    assert features["temperature"]["mean"] == pytest.approx(37, abs=0.7)
    assert 0.2 < features["temperature"]["std"] < 1.5
    assert features["ward"]["categories"] == ["east", "west"] and features["seen"]["kind"] == "date"
    assert features["balance"]["flag"] and features["balance"]["mean"] == pytest.approx(-250, abs=20)
    summarized(source, tmp_path / "again.json")
    assert json.loads(text)["sites"] != json.loads((tmp_path / "again.json").read_text())["sites"]


def test_no_row_moves_any_release_of_a_summary_by_more_than_one(tmp_path, monkeypatch):
    """Both tables are given the same answers, so that they are asked the same questions."""
    answers, asked, release = [], [], Budget.release

    def first(budget, what, total, sensitivity, share):
        asked.append(total)
        answers.append(release(budget, what, total, sensitivity, share))
        return answers[-1]

    def second(budget, what, total, sensitivity, share):
        release(budget, what, total, sensitivity, share)
        before, answer = asked.pop(0), answers.pop(0)
        if total.shape != before.shape:  # a name that only the added row has, and which comes first
            assert total[0] == 1 and np.array_equal(total[1:], before)
            return torch.cat([torch.zeros(1), answer])
        assert np.linalg.norm(total - before) <= sensitivity + 1e-9
        return answer

    data = DATA.model_copy(update={"test": "any"})
    monkeypatch.setattr(Budget, "release", first)
    summarized(table(tmp_path / "a.csv"), tmp_path / "a.json", data=data)
    assert len(asked) > 15
    monkeypatch.setattr(Budget, "release", second)
    summarized(table(tmp_path / "b.csv", extra=ODD), tmp_path / "b.json", data=data)
    assert not asked


def test_a_number_as_the_label_is_noised_too(tmp_path):
    source, data = table(tmp_path / "north.csv"), Data(label="temperature")
    exact, noised = (
        tables.load(data.model_copy(update={"source": source}), None, privacy).preprocessing
        for privacy in (Privacy(), BUDGET)
    )
    assert 0 < abs(exact["label_mean"] - noised["label_mean"]) < 0.7
    assert "releases" not in exact and noised["releases"][0]["delta"] == pytest.approx(1e-6)
    assert not tables.blank(summarized(source, tmp_path / "north.json", data=data)[0], None, BUDGET).classes


def test_a_summary_that_the_budget_does_not_cover_is_refused(tmp_path):
    source = table(tmp_path / "north.csv", rows=300)
    with pytest.raises(InputError, match=r"is exact.*summarize --epsilon 8.*--epsilon none"):
        tables.blank(summarized(source, tmp_path / "exact.json", Privacy())[0], None, BUDGET)
    with pytest.raises(InputError, match="has cost this run's whole privacy budget"):
        tables.blank(summarized(source, tmp_path / "dear.json")[0], None, Privacy(epsilon=1))


def test_a_small_site_is_told_what_the_noise_hides(tmp_path):
    _, warnings = summarized(table(tmp_path / "north.csv", rows=10), tmp_path / "north.json")
    assert "'ward'" in dict(warnings)["too-small"]


def test_an_added_sample_moves_no_other_between_the_splits(tmp_path):
    record = tables.load(DATA.model_copy(update={"source": table(tmp_path / "a.csv")})).preprocessing
    more = table(tmp_path / "b.csv", extra="7,36.6,east,2020-01-01,,no\n")
    before, after = tables.load_each(DATA, [str(tmp_path / "a.csv"), more], record)
    pictures = np.random.default_rng(0).integers(0, 256, (501, 1, 8, 8), np.uint8)
    fewer, all_ = (
        hold_out(Dataset(Samples(pictures[first:], np.zeros(501 - first, int))), "content")
        for first in (1, 0)
    )
    for small, large in ((before, after), (fewer, all_)):
        assert 0.15 < len(small.test) / (len(small.train) + len(small.test)) < 0.25
        for old, new in ((small.train, large.train), (small.test, large.test)):
            assert np.array_equal(old.inputs, new.inputs[len(new) - len(old) :])


def test_a_kind_that_noise_chose_sets_no_site_against_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr("peer.data.tables.noised.NoisedSummary._kind", lambda *_: ("category", 2000))
    summarized(table(tmp_path / "north.csv"), tmp_path / "north.json")
    (site,) = json.loads((tmp_path / "north.json").read_text())["sites"]
    assert [column["name"] for column in site["columns"] if column["kind"] == "category"] == ["ward"]
