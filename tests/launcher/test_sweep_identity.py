"""Which stored run a sweep's cell is: after its plug-ins' helpers were edited, or the defaults changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from launcher.plan import request
from launcher.plan.planning import plan
from launcher.sweep.cells import notes, plan_cells
from launcher.sweep.identity import digest_of, forget_contents, setup_digest
from launcher.sweep.stored import FORMER_DEFAULTS
from protocol.config.presets import overlay
from protocol.errors import InputError
from protocol.record.code import helpers_of
from protocol.record.folder import RunFolder

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
LEAVE_8 = f'churn = "{EXPERIMENTS}/scenarios/leave-8.json"\n'
CODE = {
    "own.py": "import json, first\ndef build(*_):\n    from package.inner import late\n",
    "first.py": "import sys, importlib, pathlib\nLIB = pathlib.Path(__file__).parent / 'lib'\n"
    "sys.path.insert(0, str(LIB))\nimport vendored\nimportlib.import_module('second')\n",
    "second.py": "import first\n",
    "lib/vendored.py": "",
    "package/__init__.py": "",
    "package/inner/late.py": "from ..deep import value\n",
    "package/deep.py": "value = 1\n",
}
UNUSED = ("unused.py", "json.py", "package/unused.py")


def cells(folder, text, *assignments):
    (folder / "grid.toml").write_text(text)
    return plan_cells(folder / "grid.toml", folder / "out", request.gather(assignments=assignments))


@pytest.fixture
def code(tmp_path):
    for name, text in (CODE | dict.fromkeys(UNUSED, "")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_helpers_are_found_at_any_depth(code):
    assert list(helpers_of(code / "own.py")) == sorted(CODE.keys() - {"own.py"})


@pytest.mark.parametrize("key", ["model", "dataset", "partition", "exchange.codec"])
def test_an_edited_helper_makes_a_new_run(code, key):
    text = f'{key} = "own.py:build"'
    (before,) = cells(code, text)
    before.path.mkdir(parents=True)
    before.plan.write(RunFolder(before.path))
    (code / "unused.py").write_text("edited = True")
    assert cells(code, text)[0].path == before.path
    (code / "package/deep.py").write_text("value = 2\n")
    assert cells(code, text)[0].path != before.path


@pytest.mark.parametrize("role", ["method", "task"])
def test_so_does_one_of_a_method_or_task(code, role):
    spec = plan({}).spec.model_copy(update={role: f"{code}/own.py:build"})
    before = digest_of(spec, "").files
    (code / "lib/vendored.py").write_text("edited = True")
    forget_contents()
    assert digest_of(spec, "").files != before


def test_two_helpers_of_one_name_are_refused_where_they_differ(code):
    shutil.copytree(code, code / "other")
    text = 'dataset = "own.py:build"\npartition = "other/own.py:build"'
    assert len(cells(code, text)) == 1
    (code / "other/second.py").write_text("edited = True")
    with pytest.raises(InputError, match=r"other/second\.py differ"):
        cells(code, text)


def test_methods_with_and_without_repair_stay_paired(tmp_path):
    (alone,) = cells(tmp_path, LEAVE_8)
    relay, dpsgd = (cell.plan.spec for cell in cells(tmp_path, LEAVE_8 + 'grid.method = ["relay", "dpsgd"]'))
    assert relay.edges == dpsgd.edges != alone.plan.spec.edges
    assert relay.warnings == dpsgd.warnings != alone.plan.spec.warnings == ()


def store_as_format_1(folder, text, channels, version=1):
    """As that release planned it; and with another start of its digest, as fewer settings gave."""
    (folder / "then.toml").write_text(text + '\ntrain.flip = "none"')
    asked = overlay(FORMER_DEFAULTS[2], request.gather(folder / "then.toml", ["train.flip=none"]))
    planned = plan(asked, redraw=True, plain=True)
    spec = planned.spec.model_copy(update={"version": version, "warnings": ()})
    run = RunFolder(folder / "out" / f"relay_00000000{digest_of(spec, setup_digest(spec, None)).files}")
    run.peer(0).path.mkdir(parents=True)
    replace(planned, spec=spec).write(run)
    ready = {"samples": 1, "class_counts": [1], "classes": ["a"], "shape": [channels, 8, 8]}
    run.peer(0).events.write_text(json.dumps({"event": "ready", "time": 0, **ready}) + "\n")
    return run.path, spec


@pytest.mark.parametrize("channels", [1, 3])
def test_a_run_of_format_1_keeps_its_graph_and_mirroring_wherever_it_is_moved(tmp_path, channels):
    text = LEAVE_8 + 'model = "own.py:build"\n'
    (tmp_path / "then").mkdir()
    (tmp_path / "then/own.py").write_text("import torch")
    path, stored = store_as_format_1(tmp_path / "then", text, channels)
    now = (tmp_path / "then").rename(tmp_path / "now")
    old, new = found = cells(now, text + "grid.seed = [0, 1]")
    assert (old.path.name, old.plan.spec.edges, old.plan.spec.train.flip) == (path.name, stored.edges, None)
    assert (new.plan.spec.train.flip, new.plan.spec.warnings) == (False, ())
    assert "keep that release's defaults: 1" in notes(found)[-1]
    was_mirrored = channels == 3
    assert ("former-mirroring" in dict(old.plan.spec.warnings)) == was_mirrored
    assert old.entry.setup != new.entry.setup and old.plan.spec.train.centre
    assert not cells(now, text, "train.flip=false")[0].path.exists()
    old, added = cells(now, text + "grid.lr = [0.05, 0.1]")
    assert old.plan.spec.edges == added.plan.spec.edges


def test_a_frozen_backbone_of_format_1_is_still_found(tmp_path):
    text = 'model = { name = "resnet18", pretrained = true, freeze = true }\n'
    then = text.replace("true }", "true, features = false }")
    path, _ = store_as_format_1(tmp_path, then, 1)
    old, new = cells(tmp_path, text + "grid.seed = [0, 1]")
    assert (old.path, old.plan.spec.model.features, new.plan.spec.model.features) == (path, False, True)


def test_a_run_that_asked_for_mirroring_is_not_taken_for_one_that_did_not(tmp_path):
    path, _ = store_as_format_1(tmp_path, "", 3, version=2)
    assert cells(tmp_path, 'train.flip = "none"')[0].path == path != cells(tmp_path, "seed = 0")[0].path


def test_a_relay_run_of_format_2_is_kept_apart_from_todays(tmp_path):
    path, stored = store_as_format_1(tmp_path, "", 1, version=2)
    old, new = cells(tmp_path, 'train.flip = "none"\ngrid.seed = [0, 1]')
    assert (old.path, old.plan.spec.train) == (path, stored.train)
    assert new.plan.spec.train.whiten and old.entry.setup != new.entry.setup


def test_the_cifar_sweeps_mirror_relay_on_a_local_copy(tmp_path):
    files = [file for file in EXPERIMENTS.glob("*/*.toml") if 'dataset = "cifar10"' in file.read_text()]
    seen = 0
    for file in (file for file in files if "relay" in file.read_text()):
        for cell in plan_cells(file, tmp_path, request.layer({"dataset": "a-copy"})):
            mirrors = cell.plan.spec.method == "relay" and cell.entry.label != "no jitter"
            assert cell.plan.spec.train.flip is (None if mirrors else False), (file, cell.title)
            seen += mirrors
    assert seen > 30
