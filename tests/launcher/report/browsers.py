"""Real browsers, driven over WebDriver BiDi. Neither looks up any host name."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from running import wait_for
from websockets.sync.client import connect

NEEDS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr",)}
CHROMIUM = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
CHROMIUM += ["--disable-background-networking", "--disable-component-update"]
CHROMIUM += [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--no-sandbox"] * (os.geteuid() == 0),
]
FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}


@contextlib.contextmanager
def browser(name, folder, dark=False):
    """`folder` is a new one for its profile."""
    if missing := [program for program in NEEDS[name] if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not on PATH")
    if name == "chromium":
        command, announcement = ["chromedriver", "--port=0"], r"successfully on port (\d+)"
        flags = [
            *CHROMIUM,
            f"--user-data-dir={folder}",
            f"--blink-settings=preferredColorScheme={int(not dark)}",
        ]
        capabilities = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
    else:
        choices = FIREFOX | {"layout.css.prefers-color-scheme.content-override": int(not dark)}
        (folder / "user.js").write_text(
            "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in choices.items())
        )
        command = [
            "firefox-esr",
            "--headless",
            "--no-remote",
            "--profile",
            folder,
            "--remote-debugging-port=0",
        ]
        announcement, capabilities = r"BiDi listening on ws://127.0.0.1:(\d+)", {}
    with open(log := folder / "output.log", "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        port = wait_for(lambda: re.search(announcement, log.read_text()))[1]
        with connect(f"ws://127.0.0.1:{port}/session", max_size=None, proxy=None, open_timeout=60) as socket:
            yield Tab(socket, capabilities)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Tab:
    def __init__(self, socket, capabilities):
        self._socket, self._ids, self.events = socket, itertools.count(1), []
        self.send("session.new", capabilities={"alwaysMatch": capabilities})
        self.send("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        self.context = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": (number := next(self._ids)), "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(120))).get("id") != number:
            self.events.append(answer)
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, url, width=1280, height=900):
        self.resize(width, height)
        self.events.clear()
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")
        self.until("'drawn' in document.documentElement.dataset")

    def resize(self, width, height=900):
        self.send(
            "browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height}
        )

    def ask(self, expression):
        """The value of some JavaScript, by way of JSON."""
        script = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        answer = self.send(
            "script.evaluate", expression=script, target={"context": self.context}, awaitPromise=True
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def until(self, expression):
        def holds():
            assert not self.errors
            return self.ask(f"new Promise(done => setTimeout(() => done({expression}), 250))")

        return wait_for(holds, 60)

    def texts(self, selector):
        return self.ask(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(each => each.textContent)"
        )

    def mouse(self, *steps):
        """Each step is a place to move to, `Down` or `Up`."""
        actions = [
            {"type": f"pointer{step}", "button": 0}
            if isinstance(step, str)
            else {"type": "pointerMove", "x": round(step[0]), "y": round(step[1])}
            for step in steps
        ]
        self.send(
            "input.performActions",
            context=self.context,
            actions=[{"type": "pointer", "id": "mouse", "actions": actions}],
        )

    @property
    def errors(self):
        entries = [event["params"] for event in self.events if event["method"] == "log.entryAdded"]
        return [entry["text"] for entry in entries if entry["level"] == "error"]

    @property
    def requests(self):
        sent = [event["params"] for event in self.events if event["method"] == "network.beforeRequestSent"]
        urls = [each["request"]["url"] for each in sent if each["context"] == self.context]
        return [url for url in urls if not url.startswith("data:")]
