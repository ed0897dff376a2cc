"""The server of `launcher watch`, asked over real sockets."""

import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial
from urllib.parse import urlsplit

import pytest
from written_runs import WrittenRun, serving, text_of

from launcher.report import server
from launcher.runs import reading
from protocol.errors import InputError


def ask(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def news(url, since=0):
    found = json.loads(ask(url, f"/parts?since={since}")[1])
    return found | {"parts": {name: html and text_of(html) for name, html in found["parts"]}}


@pytest.fixture
def run(tmp_path):
    run = WrittenRun(tmp_path / "runs/first")
    for node in range(3):
        run.start(node, alive=True)
        run.train(node, range(5), accuracy=30.0)
    return run


def test_the_command_prints_its_url_and_imports_neither_torch_nor_matplotlib(run):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "launcher", "watch", run.path]
    with open(imports := run.path.with_name("imports"), "w") as errors:
        # A shell's background job ignores SIGINT, and its children would too.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, preexec_fn=heed)
    try:
        url = process.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:") and "30.00%" in ask(url, "/")[1]
    finally:
        process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    loaded = imports.read_text()
    assert "jinja2" in loaded and not any(word in loaded for word in ("torch", "matplotlib", "Traceback"))


def test_it_answers_only_to_its_own_name_serves_no_file_and_writes_none(run):
    run.folder.keys.mkdir()
    run.folder.secret_key(0).write_text("the secret")
    before = {path: path.stat().st_mtime_ns for path in run.path.rglob("*")}
    with serving(run.path) as url:
        port = urlsplit(url).port
        for host in (f"127.0.0.1:{port}", f"localhost:{port}", "localhost:9000"):
            assert ask(url, "/parts?since=0", Host=host)[0] == 200
        for host in (f"other.test:{port}", "localhost.other.test", "other.test@localhost", ""):
            assert {ask(url, path, Host=host)[0] for path in ("/", "/parts?since=0", "/curves.csv")} == {403}
        paths = (
            "/keys/0.key_secret",
            "/run.json",
            "/../first/run.json",
            str(run.folder.spec),
            "/parts?since=x",
        )
        assert {ask(url, path)[0] for path in paths} == {404}
        assert {ask(url, "/", method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
        assert "the secret" not in ask(url, "/")[1] and ",accuracy,4,5,30.0," in ask(url, "/curves.csv")[1]
    assert before == {path: path.stat().st_mtime_ns for path in run.path.rglob("*")}


def test_a_port_that_is_taken_is_named(run):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match=r"--port .* in use"),
    ):
        server.Server(server.Watched([run.path], 6), taken.getsockname()[1])


def test_each_line_is_read_once_and_only_what_changed_is_sent(run, monkeypatch):
    read, parse = [], reading.parse
    monkeypatch.setattr(reading, "parse", lambda lines: read.extend(lines) or parse(lines))
    WrittenRun(run.path.with_name("done"), method="gossip").finish()
    with serving(run.path.parent) as url:
        first = news(url)
        assert "Runs finished 1 of 2 1 running Time left 0:15" in first["parts"]["tiles"]
        assert not any(news(url, first["version"])["parts"].values())
        for node in range(3):
            run.train(node, range(5, 10), accuracy=45.0)
        closeups = [
            html for name, html in news(url, first["version"])["parts"].items() if name.startswith("run-")
        ]
    assert closeups[0] is None and "10 of 20" in closeups[1] and "45.00%" in closeups[1]
    assert len(read) == sum(len(log.read_bytes().splitlines()) for log in run.path.parent.rglob("*.jsonl"))


def test_it_follows_a_kill_a_new_copy_a_new_run_and_a_deleted_folder(run):
    with serving(run.path.parent) as url:
        for node in range(3):
            run.kill(node)
        assert "5 of 20 unfinished" in news(url)["parts"]["tiles"]
        shutil.rmtree(run.path)
        gone = news(url)
        assert "not a run folder" in gone["fault"] and "5 of 20" in gone["parts"]["tiles"]
        WrittenRun(run.path).finish(accuracy=77.0)
        again = news(url)
        assert again["fault"] is None and "77.00%" in again["parts"]["tiles"]
        WrittenRun(run.path.with_name("second"), seed=1).finish(accuracy=79.0)
        assert "78.00 ± 1.41" in news(url)["parts"]["tables"]
