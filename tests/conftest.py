import gc
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from warm import warm_stand_in

# Tests run side by side, and a library's idle threads would spin on the cores that the others need.
# This comes before the import of torch or NumPy. A peer still takes the threads that its host gives it.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
# Some mirrors set this to years. Past 24 days it overflows in the hub's HTTP client, and downloads fail.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The files that take longest. They go first, so that no worker is left alone with one at the end.
SLOW = ("tests/test_docs.py", "tests/launcher/deploy/", "tests/peer/host/")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in SLOW])
    gc.freeze()  # the libraries are imported by now, and the collector need not walk them in every test


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and users' files beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share one cache of their own, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REMNANT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def warm_starts():
    """Hosts are forked from a server that has imported torch already; see the folder `warm`."""
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as private,
        socket.create_server(f"{private}/socket", family=socket.AF_UNIX) as listener,
    ):
        patch.setenv("PYTHONPATH", str(Path(warm_stand_in.__file__).parent), prepend=os.pathsep)
        patch.setenv(warm_stand_in.SERVER, f"{listener.getsockname()}\n{warm_stand_in.circumstances()}")
        command = [sys.executable, "-P", "-m", "warm_server", str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[listener.fileno()]) as server:
            listener.close()
            yield
            server.terminate()


@pytest.fixture
def cold_hosts(monkeypatch):
    """Hosts start as a user's do, as children of the launcher that import all they need."""
    monkeypatch.delenv(warm_stand_in.SERVER)
