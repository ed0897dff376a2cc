"""Real runs with planted faults; see faulty_plugins.py."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import psutil
import running

from protocol.record.files import is_locked

PLUGINS = Path(__file__).with_name("faulty_plugins.py")
QUICK = ("synthetic.iterations=1", "checkpoints.every=10")


def pace(seconds, **where):
    return {"do": "sleep", "seconds": seconds, **where}


class Trial:
    """Four peers on a ring, with one step a round, unless the options say otherwise."""

    def __init__(self, out, method, rounds, *options, settings=(), churn=None, model="model"):
        self.out = out
        self.start = ["start", "--out", out, *running.SMALL, "--method", method, "--rounds", rounds]
        self.start += ["--model", f"{PLUGINS}:{model}", "--local-steps", 1, *options]
        self.start += [word for text in (*QUICK, *settings) for word in ("--set", text)]
        self.start += running.churn_option(out, churn)
        self.resume = ["resume", out]

    def environment(self, faults):
        for suffix in (".fired", ".go"):
            self.out.with_suffix(suffix).unlink(missing_ok=True)
        return os.environ | {"FAULTS": json.dumps(faults), "FAULTS_RUN": str(self.out)}

    @contextlib.contextmanager
    def during(self, *faults, command=None, expect=0):
        """The launcher, while it runs. Afterwards it must end with `expect`, and leave no process."""
        words = [*running.COMMAND, *map(str, command or self.start)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.launcher = subprocess.Popen(words, env=self.environment(faults), **pipes)
        try:
            yield self.launcher
            self.stdout, self.stderr = self.launcher.communicate(timeout=200)
            assert self.launcher.returncode == expect, self.stdout + self.stderr
            running.wait_for(lambda: not self.processes(), 30)
        finally:
            self.kill()

    def run(self, *faults, **options):
        with self.during(*faults, **options):
            return self

    def processes(self):
        """The host and whatever it has forked, all of which print to its log."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/fd/1").startswith(f"{self.out}/host.log"):
                    found.append(process)
        return found

    def kill(self):
        self.launcher.kill()
        running.kill_all(self.out)
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        locks = [self.out / "host.lock", *self.out.glob("peers/*/pid")]
        running.wait_for(lambda: not any(map(is_locked, locks)))

    def fired(self, what):
        """The peers in which this fault has fired."""
        path = self.out.with_suffix(".fired")
        lines = path.read_text().splitlines() if path.exists() else []
        return {int(peer) for peer, _, do in (line.partition(" ") for line in lines) if do == what}

    def until(self, condition):
        running.wait_for(lambda: condition() or self.launcher.poll())
        assert condition(), self.launcher.communicate()

    def until_waiting(self, *peers):
        self.until(lambda: self.fired("wait") >= set(peers))

    def go(self):
        """End the `wait` faults."""
        self.out.with_suffix(".go").touch()

    def events(self, node, kind=None):
        return running.events(self.out, node, kind)

    def rounds(self, node):
        return {event["round"]: event for event in self.events(node, "round")}

    def lost(self, node):
        return {event["neighbour"]: event["reason"] for event in self.events(node, "lost")}

    def signal(self, node, number):
        os.kill(running.pid(self.out, node), number)

    @property
    def states(self):
        return running.states(self.out)
