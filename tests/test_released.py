"""What a release stored opens in this one. Never remake an archive in released/: its release wrote it."""

import tarfile
from pathlib import Path

import pytest
from running import events, launcher, states

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_stopped_sweep_is_reported_resumed_and_exported(tmp_path, archive):
    """Three `relay` peers, one of which has left."""
    with tarfile.open(archive) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)
        packed.extractall(tmp_path)
    (run,) = (path.parent for path in tmp_path.glob("runs/grid/*/run.json"))
    (checkpoint,) = (run / "peers/0/checkpoints").iterdir()
    sets = {path: path.read_bytes() for path in run.rglob("*.npz")}
    assert "interrupted at round" in launcher("report", "runs/grid", cwd=tmp_path).stderr

    launcher("sweep", "grid.toml", cwd=tmp_path)
    assert states(run) == ["finished", "finished", "left"]
    assert events(run, 0, "start")[1]["round"] == int(checkpoint.stem)
    assert len(events(run, 0, "condensed")) == 1 and len(events(run, 0, "set")) == 2
    assert {path: path.read_bytes() for path in run.rglob("*.npz")} == sets
    launcher("export", run)
    assert (run / "export/model.pt2").exists()
