"""One machine of a run is taken out, or killed, and comes back. On loopback."""

import json
import os
import signal
import subprocess
import time

import running
from faults import pace

from launcher.runs.ports import reserve_ports


def test_one_machine_goes_and_comes_back_while_the_other_goes_on(tmp_path):
    ports = reserve_ports(2)
    listing = "".join(
        f"{name},localhost:{port.getsockname()[1]}\n" for name, port in zip("ab", ports, strict=True)
    )
    (tmp_path / "hosts.csv").write_text("name,host\n" + listing)
    options = [
        "--method",
        "dpsgd",
        "--topology",
        "full",
        "--rounds",
        100_000,
        "--local-steps",
        1,
        "--device",
        "cpu",
    ]
    options += [
        "--model",
        f"{running.PLUGINS.with_name('faulty_plugins.py')}:model",
        "--eval-every",
        0,
        "--nodes",
        2,
    ]
    quiet = os.environ | {"FAULTS": "[]", "FAULTS_RUN": str(tmp_path)}
    running.launcher(
        "hosts", "--hosts", tmp_path / "hosts.csv", "--out", tmp_path / "out", *options, env=quiet
    )
    outs, started = [tmp_path / "out/machines" / name / "run" for name in "ab"], []

    def join(node):
        environment = os.environ | {"FAULTS": json.dumps([pace(0.05)]), "FAULTS_RUN": str(outs[node])}
        command = [*running.COMMAND, "join", outs[node].parent]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    def wait_for(kind, count):
        running.wait_for(lambda: len(running.events(outs[0], 0, kind)) >= count)

    def wait_until_back():
        since = time.time()
        running.wait_for(
            lambda: any(
                each["merged"] and each["time"] > since for each in running.events(outs[1], 1, "round")
            )
        )

    try:
        stays, goes = join(0), join(1)
        wait_for("round", 2)
        goes.send_signal(signal.SIGINT)
        assert any("only this machine" in line for line in goes.stderr)
        assert goes.wait(100) == 130
        wait_for("round", len(running.events(outs[0], 0, "round")) + 5)

        killed = join(1)
        wait_until_back()
        os.kill(running.pid(outs[1], 1), signal.SIGKILL)
        assert killed.wait(100) == 1 and "the same `launcher join` command" in killed.stderr.read()

        returned = join(1)
        wait_until_back()
        running.launcher("stop", outs[1].parent)
        assert (returned.wait(100), stays.wait(100)) == (130, 130)
    finally:
        for process in started:
            process.kill()
            process.communicate()
        for out in outs:
            running.kill_all(out)
        for port in ports:
            port.close()
