"""Forks the tests' hosts from one process that has imported torch, which is most of a short run's time.

A host is still a process in a session of its own, and runs `peer.host` from its first line.
The one argument is the descriptor of a listening socket, at which host_stand_in.py calls.
"""

import contextlib
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import socketserver
import sys
import threading
import traceback

from host_stand_in import open_files

# A cold host too imports each of these before it forks, if its run needs it.
IMPORTS = ("peer.host.hosting", "peer.privacy.gradients", "torch._dynamo", "torchvision", "dp_accounting")
MOST_FILES = 253  # that Linux passes in one message


class Attendant(socketserver.StreamRequestHandler):
    """Forks one host, and tells the stand-in how it ended. If the stand-in is killed, so is the host."""

    def handle(self):
        _, files, _, _ = socket.recv_fds(self.request, 1, MOST_FILES)
        request = json.loads(self.rfile.readline())
        if not (host := os.fork()):
            try:
                os.setsid()
                self.wfile.write(b"%d\n" % os.getpid())
                become_host(files, request)
            except SystemExit as error:
                os._exit(error.code)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        for file in files:
            os.close(file)
        threading.Thread(target=self._kill_with_the_stand_in, args=[host], daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(host, 0)[1])
        with contextlib.suppress(BrokenPipeError):
            self.wfile.write(b"%d\n" % status)

    def _kill_with_the_stand_in(self, host):
        with contextlib.suppress(OSError):
            select.select([self.request], [], [])  # it says no more, so this waits for its end
            os.waitid(os.P_PID, host, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # fails if the host went first
            os.killpg(host, signal.SIGKILL)


def become_host(files, request):
    """`files` get the numbers that they had in the stand-in, and all others are closed."""
    numbers = request["files"]
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    for file, number in zip(aside, numbers, strict=True):
        os.dup2(file, number)
    for file in set(open_files()) - set(numbers):
        os.close(file)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.modules["numpy.random"].seed()  # or all hosts would draw alike
    sys.argv[1:] = request["arguments"]
    runpy.run_module("peer.host", run_name="__main__")


def serve(listener):
    select.select([listener], [], [])  # tests that start no host pay for no import
    gc.disable()
    for name in IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    server = socketserver.ForkingUnixStreamServer(None, Attendant, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
