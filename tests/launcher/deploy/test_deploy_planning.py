"""What the deployment commands plan: names, addresses and devices. Nothing here starts a host."""

import json
import shutil

import pytest
from click.testing import CliRunner

from launcher.cli.commands import main
from launcher.deploy.compose import build_command
from protocol.config.spec import RunSpec
from protocol.record.bundle import Bundle


@pytest.fixture
def dry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(*arguments, hosts=None):
        (tmp_path / "list").write_text(hosts or "")
        listed = ["--hosts", "list"] * bool(hosts)
        result = CliRunner().invoke(main, [*arguments, *listed, "--out", "out", "--dry-run"])
        assert result.exit_code == 0 and not (tmp_path / "out").exists(), result.output
        return RunSpec.checked(json.loads(result.stdout))

    return planned


@pytest.mark.parametrize(
    ("hosts", "names"),
    [
        ("name,host\nnorth,a.test\nSouth,b.test\neast,c.test", ("north", "South", "east")),
        ("name,host,peers\nnorth,a.test,2\nsouth,b.test,1", ("north-0", "north-1", "south")),
        ("a.test\nb.test\nb.test", ("a.test", "b.test-0", "b.test-1")),
        ("192.0.2.1\n192.0.2.2", None),
        ("name,host\n1,a.test\n2,b.test\n3,c.test", None),
    ],
)
def test_peers_are_called_as_their_machines(dry, hosts, names):
    assert dry("hosts", "--nodes", "3", hosts=hosts).names == names


def test_a_schedule_takes_names_and_ids_and_a_dry_run_has_the_addresses(dry, tmp_path):
    (tmp_path / "churn.json").write_text('{"SOUTH": 5, "0": 7}')
    hosts = "name,host\nnorth,a.test\nsouth,b.test:9000\neast,c.test"
    spec = dry("hosts", "--nodes", "3", "--churn", "churn.json", hosts=hosts)
    assert {(event.node, event.round) for event in spec.churn.events} == {(1, 5), (0, 7)}
    assert list(map(str, spec.addresses)) == ["a.test:7400", "b.test:9000", "c.test:7402"]
    assert list(map(str, dry("compose", "--nodes", "2").addresses)) == ["peer-0:7400", "peer-1:7400"]


def test_a_graph_of_those_names_puts_each_peer_on_its_machine(dry, tmp_path):
    (tmp_path / "graph.txt").write_text("west-0 east\neast west-1\n")
    spec = dry("hosts", "--topology", "graph.txt", hosts="name,host,peers\nwest,w.test,2\neast,e.test,1")
    seats = [(name, address.host) for name, address in zip(spec.names, spec.addresses, strict=True)]
    assert seats == [("east", "e.test"), ("west-0", "w.test"), ("west-1", "w.test")]


@pytest.mark.parametrize(
    ("names", "files"),
    [(["St Luke's", "../up"], ["St_Luke_s.key", "_._up.key"]), (["1", "2"], ["0.key", "1.key"])],
)
def test_a_public_key_is_found_by_name_or_by_id(dry, tmp_path, names, files):
    bundle = Bundle.at(tmp_path / "bundle")
    bundle.path.mkdir(parents=True)
    bundle.spec.write_text(
        dry("compose", "--nodes", "2").model_copy(update={"names": tuple(names)}).to_json()
    )
    assert [bundle.public_key(node) for node in range(2)] == [bundle.keys / file for file in files]
    bundle.keys.mkdir()
    shutil.copy(bundle.spec, bundle.keys / "1.key")
    assert bundle.public_key(1).name == "1.key"


def test_asking_for_gpus_means_cuda(dry):
    assert dry("slurm", "--gpus", "1").device == dry("compose", "--gpus", "all").device == "cuda"
    assert dry("slurm", "--gpus", "2", "--device", "cuda:1").device == "cuda:1"
    assert dry("slurm").device == "auto"
    assert " --build-arg TORCH_INDEX= " in build_command(dry("compose", "--gpus", "all"))
    assert "TORCH_INDEX" not in build_command(dry("compose"))


def test_a_helper_outside_the_plugins_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    (tmp_path / "common.py").write_text("")
    (tmp_path / "models/own.py").write_text("import sys\nsys.path.append(ABOVE)\nimport common\n")
    result = CliRunner().invoke(main, ["compose", "--model", "models/own.py:build", "--out", "out"])
    assert result.exit_code == 2 and "common.py, which lies outside" in result.stderr
    assert not (tmp_path / "out").exists()
