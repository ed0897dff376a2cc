"""Serves the live page on loopback. No address leads to a file, so a run's keys are out of reach."""

import contextlib
import json
import re
import socketserver
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from launcher.report.contents import Contents
from launcher.report.finding import Finder
from launcher.report.page import Page
from protocol.errors import InputError

ADDRESS = "127.0.0.1"
# Any port, for a tunnel's sake. The name is what keeps out a site that points its own at this machine.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
REST = 9  # times as long as a look took, so that watching takes at most a tenth of a core from the run
LONGEST_REST = 30.0  # seconds
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Watched:
    """The page of some folders. They are looked at only when a browser asks."""

    def __init__(self, paths: Sequence[Path], details: int) -> None:
        self._finder, self._page = Finder(paths), Page(details, live=True)
        self._lock = threading.Lock()
        self._seen: list[object] = []
        self._fault: str | None = None
        self._due = 0.0
        self._look()

    def answer(self, address: str) -> tuple[str, str] | None:
        """The type and the content of what is at an address."""
        with self._lock:
            if address == "/":
                self._catch_up()
                return "text/html", self._page.html()
            if address == "/curves.csv":
                return "text/csv", self._page.curves()
            if since := re.fullmatch(r"/parts\?since=(\d{1,20})", address):
                self._catch_up()
                parts = self._page.parts(int(since[1]))
                news = {"version": self._page.version, "parts": parts, "fault": self._fault}
                return "application/json", json.dumps(news)
        return None

    def _catch_up(self) -> None:
        if time.monotonic() < self._due:
            return
        began = time.thread_time()
        try:
            self._look()
            self._fault = None
        except (InputError, OSError) as error:  # such as a folder that is being copied, or was deleted
            self._fault = str(error)
        self._due = time.monotonic() + min(REST * (time.thread_time() - began), LONGEST_REST)

    def _look(self) -> None:
        contents = Contents(self._finder)
        seen: list[object] = [(trial.path, trial.entry, trial.changes) for trial in contents.trials]
        seen += contents.remarks
        if seen != self._seen:
            self._page.update(contents)
            self._seen = seen


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, watched: Watched, port: int) -> None:
        self.watched = watched
        try:
            super().__init__((ADDRESS, port), _Request)
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}; name another, or leave it out") from None

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.server_address[1]}/"


class _Request(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the browser has gone
            super().handle()

    def do_GET(self) -> None:
        if not OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, explain=f"This page is at {self.server.url}")
        if not (found := self.server.watched.answer(self.path)):
            return self.send_error(HTTPStatus.NOT_FOUND)
        kind, content = found[0], found[1].encode(errors="replace")
        self.send_response(HTTPStatus.OK)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        for name, value in (own | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        pass
