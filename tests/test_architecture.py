"""The import rules, and the packages as they are shipped."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"launcher", "protocol", "peer", "condense"}
FORBIDDEN = {
    "protocol": PACKAGES - {"protocol"} | {"torch", "zmq", "socket", "time", "datetime", "pickle"},
    "launcher": {"peer", "condense", "torch", "torchvision", "zmq"},
    "peer": {"launcher"},
    "condense": PACKAGES - {"condense"} | {"zmq"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def importers(folder, banned):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return [
        str(path.relative_to(ROOT))
        for path in paths
        if any(f"{name}.".startswith(f"{prefix}.") for name in imports(path) for prefix in banned)
    ]


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_imports_go_one_way(package):
    assert importers(package, FORBIDDEN[package]) == []


def test_only_the_transport_knows_zeromq_and_learning_knows_no_messages():
    assert {Path(path).parent.name for path in importers("peer", {"zmq"})} == {"net"}
    assert importers("peer/learning", {"protocol.wire", "protocol.node"}) == []


@pytest.mark.parametrize("folder", ["config", "wire", "node", "exchange"])
def test_the_state_machine_touches_no_file(folder):
    assert importers(f"protocol/{folder}", {"os", "io", "protocol.record.files"}) == []


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_beside_a_stray_protocol_module(tmp_path, source):
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", site, requirement], check=True)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == PACKAGES | {"bin"}
    (tmp_path / "protocol.py").write_text("raise SystemExit('the stray module was imported')")
    command = [site / "bin/launcher", "start", "--nodes", "4", "--rounds", "3", "--out", "run"]
    command += ["--set", "synthetic.iterations=1"]
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert json.loads((tmp_path / "run/summary.json").read_text())["state"] == "finished"
    assert list((site / "peer/runtime/__pycache__").glob("worker.*"))
