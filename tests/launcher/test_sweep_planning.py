"""Sweep files, expanded and planned. Nothing here starts a run."""

import shutil
from pathlib import Path

import pytest
from running import PLUGINS, launcher

from launcher.plan import request
from launcher.report.comparison import Comparison
from launcher.report.groups import group
from launcher.report.published import read_published
from launcher.report.trials import Trial
from launcher.sweep import identity
from launcher.sweep.cells import choose, notes, plan_cells
from protocol.config.presets import PRESETS
from protocol.errors import InputError
from protocol.record.folder import RunFolder

PAPERS = Path(__file__).parents[2] / "experiments" / "papers"


def cells(folder, text, *assignments):
    (folder / "grid.toml").write_text(text)
    return plan_cells(folder / "grid.toml", folder / "out", request.gather(assignments=assignments))


def specs(folder, text, *assignments):
    return [cell.plan.spec for cell in cells(folder, text, *assignments)]


def test_a_grid_crosses_its_axes_and_runs_seed_by_seed(tmp_path):
    found = cells(tmp_path, '[grid]\nmethod = ["dpsgd", "augment"]\ntrain.lr = [0.1, 0.2]\nseed = [0, 1]')
    assert [cell.title for cell in found] == [
        f"{method}, lr={lr}, seed={seed}"
        for seed in (0, 1)
        for method in ("dpsgd", "augment")
        for lr in (0.1, 0.2)
    ]
    assert found[0].path.name.startswith("dpsgd_lr-0.1_seed-0_")
    assert len({cell.entry.setup for cell in found}) == 4


def test_cases_make_ragged_tables_and_rules_spare_other_methods(tmp_path):
    text = """
    churn = { 3 = 6 }
    [[rules]]
    when = { method = ["dpsgd", "augment"] }
    batch_size = 64
    [[cases]]
    label = "calm"
    method = "augment"
    churn = "none"
    [[cases]]
    grid.method = ["dpsgd", "relay"]
    grid.churn = [{ 4 = 2, 5 = 3 }]
    """
    own = PRESETS["relay"]["train"]["batch_size"]
    assert [
        (cell.entry.label, spec.method, spec.train.batch_size, [event.node for event in spec.churn.events])
        for cell in cells(tmp_path, text)
        if (spec := cell.plan.spec)
    ] == [("calm", "augment", 64, []), (None, "dpsgd", 64, [4, 5]), (None, "relay", own, [4, 5])]
    assert [spec.train.batch_size for spec in specs(tmp_path, text, "method=relay")] == [own, own]
    assert {spec.train.batch_size for spec in specs(tmp_path, text, "batch_size=5")} == {5}


def test_methods_are_paired_even_with_gossip(tmp_path):
    text = 'churn = { 3 = 6 }\n[grid]\nmethod = ["gossip", "dpsgd", "relay"]\nseed = [0, 1]'
    found = specs(tmp_path, text)
    assert len({(spec.edges, spec.churn, spec.data) for spec in found[:3]}) == 1
    assert found[0].edges != found[3].edges
    assert "its own number of rounds" in notes(cells(tmp_path, text))[-1]
    assert specs(tmp_path, '[grid]\nmethod = ["gossip", "federated", "standalone"]')[0].topology == "full"


def test_folders_follow_the_content_of_files_and_not_their_place(tmp_path):
    text = 'model = "own.py:linear"\ntopology = "net.edges"\ndataset = "data"'
    for name in "ab":
        (tmp_path / name / "data").mkdir(parents=True)
        (tmp_path / name / "data" / "train.npz").write_text("1")
        (tmp_path / name / "net.edges").write_text("0 1\n1 2\n")
        shutil.copy(PLUGINS, tmp_path / name / "own.py")
    seen = [cells(tmp_path / "a", text)[0].path.name]
    assert cells(tmp_path / "b", text, "device=cpu")[0].path.name == seen[0]
    for file, content in (("own.py", "# edited"), ("net.edges", "0 2\n1 2\n"), ("data/train.npz", "2")):
        (tmp_path / "b" / file).write_text(content)
        cell = cells(tmp_path / "b", text)[0]
        assert cell.path.name not in seen
        seen.append(cell.path.name)
        cell.path.mkdir(parents=True)
        cell.plan.write(RunFolder(cell.path))


@pytest.mark.parametrize("most_read", [identity.MAX_READ, 1000])
@pytest.mark.parametrize("edited", ["large.npz", "cat/99.png", "linked/1.png"])
def test_an_edit_anywhere_in_the_data_makes_a_new_run(tmp_path, monkeypatch, edited, most_read):
    monkeypatch.setattr(identity, "MAX_READ", most_read)
    data = tmp_path / "data"
    (data / "cat").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (data / "linked").symlink_to(tmp_path / "elsewhere")
    (data / "cat/up").symlink_to(data)
    for name in ("linked/1.png", *(f"cat/{number}.png" for number in range(100))):
        (data / name).write_bytes(b"a")
    (data / "large.npz").write_bytes(bytes(3_000_000))
    (before,) = cells(tmp_path, 'dataset = "data"')
    before.path.mkdir(parents=True)
    before.plan.write(RunFolder(before.path))
    assert cells(tmp_path, 'dataset = "data"')[0].path == before.path
    (data / edited).write_bytes((data / edited).read_bytes()[:-1] + b"b")
    assert cells(tmp_path, 'dataset = "data"')[0].path != before.path


def test_a_run_is_still_found_when_its_name_would_differ(tmp_path):
    (cell,) = cells(tmp_path, 'method = "dpsgd"')
    older = cell.path.with_name(f"dpsgd_00000000{cell.path.name[-8:]}")
    older.mkdir(parents=True)
    cell.plan.write(RunFolder(older))
    same, other = cells(tmp_path, 'method = "dpsgd"\n[grid]\nlr = [0.01, 0.5]')
    assert same.path == older != other.path


def test_only_takes_any_value_of_a_key_and_every_key(tmp_path):
    text = '[grid]\nmethod = ["dpsgd", "augment", "relay"]\nchurn = ["none", { random = { stay = 0.8 } }]'
    found = cells(tmp_path, text)
    chosen = choose(found, ["method=DPSGD", "method=relay", "churn.random.stay=0.80"])
    assert [cell.title for cell in chosen] == ["dpsgd, stay 0.8, seed=0", "relay, stay 0.8, seed=0"]
    assert len(choose(found, ["churn=none", "degree=3"])) == 3
    with pytest.raises(InputError, match="the cells have dpsgd, augment, relay"):
        choose(found, ["method=gossip"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid]\nlr = [0.1, -1]", "the cell with lr=-1: train.lr"),
        ("[grid]\nlrr = [0.1]", "lrr: unknown key"),
        ("[grid]\nlr = 0.1", "lr needs a list"),
        ("[grid]\nseed = []", "seed needs a list"),
        ("grid = 3", "under \\[grid\\]"),
        ("[cases]\nlr = 1", "table of its own"),
        ("[[rules]]\nlr = 1", "needs a condition"),
        ("[[rules]]\nwhen.metod = 'relay'", "metod: unknown key"),
        ("version = 2", "format 2"),
        ("[grid", "not valid TOML"),
        (f"[grid]\nseed = {list(range(999))}\nrounds = {list(range(999))}", "998,001 cells"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_files_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        cells(tmp_path, text)


def test_a_dry_run_writes_nothing(tmp_path):
    (tmp_path / "grid.toml").write_text("[grid]\nseed = [0, 1]")
    done = launcher("sweep", "grid.toml", "--dry-run", cwd=tmp_path)
    assert done.stdout.count("runs/grid/relay_seed-") == 2
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("file", sorted(PAPERS.glob("*.toml")), ids=lambda file: file.stem)
def test_each_published_row_has_its_cell_with_data_in_a_local_folder(tmp_path, file):
    (tmp_path / "copy").mkdir()
    found = plan_cells(file, tmp_path / "out", request.gather(assignments=[f"dataset={tmp_path / 'copy'}"]))
    groups = group([Trial(cell.path, cell.entry) for cell in found])
    pairs = Comparison(read_published(file.with_suffix(".csv")), groups).pairs
    assert sorted(pair.group.name for pair in pairs) == sorted(found.name for found in groups)
    assert len(pairs) == len(read_published(file.with_suffix(".csv")).claims)
