"""Forks the tests' hosts and launchers from one process that has imported torch and its like.

Those imports are most of a short run's time. Each command is still a process in a session of its own, and
runs its module from the first line. The one argument is a listening socket, at which warm_stand_in.py calls.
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

from warm_stand_in import open_files

IMPORTS = (
    *("launcher.cli.summary_table", "launcher.runs.supervisor", "networkx"),
    # A cold host too imports each of these before it forks, if its run needs it.
    *("peer.host.hosting", "peer.privacy.gradients", "torch._dynamo", "torchvision", "dp_accounting"),
)
MOST_FILES = 253  # that Linux passes in one message


class Attendant(socketserver.StreamRequestHandler):
    """Forks one command, and tells the stand-in how it ended. Killing the stand-in kills the command."""

    def handle(self):
        _, files, _, _ = socket.recv_fds(self.request, 1, MOST_FILES)
        module, arguments, environment, folder, numbers = json.loads(self.rfile.readline())
        if not (pid := os.fork()):
            os.setsid()
            self.wfile.write(b"%d\n" % os.getpid())
            keep_only(files, numbers)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            os._exit(run(module, arguments))
        for file in files:
            os.close(file)
        threading.Thread(target=self._kill_with_the_stand_in, args=[pid], daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(BrokenPipeError):
            self.wfile.write(b"%d\n" % status)

    def _kill_with_the_stand_in(self, pid):
        with contextlib.suppress(OSError):
            select.select([self.request], [], [])  # it says no more, so this waits for its end
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # fails if the command went first
            os.killpg(pid, signal.SIGKILL)


def keep_only(files, numbers):
    """`files` get the `numbers` that they had in the stand-in, and all others are closed."""
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    for file, number in zip(aside, numbers, strict=True):
        os.dup2(file, number)
    for file in set(open_files()) - set(numbers):
        os.close(file)


def run(module, arguments):
    """As `python -m` would, and return the exit status."""
    sys.modules["numpy.random"].seed()  # or all forks would draw alike
    sys.argv[1:] = arguments
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as error:
        return error.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
    return 0


def serve(listener):
    select.select([listener], [], [])  # tests that start no command pay for no import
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
