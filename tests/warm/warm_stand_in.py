"""Stands where a command was started, while warm_server.py runs that command with its imports done.

It hands over its arguments, environment, folder and open files, passes signals on, and ends the same way.
"""

import contextlib
import json
import os
import signal
import socket
import sys

SERVER = "WARM_SERVER"  # the variable that holds the server's socket, and its circumstances
PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def circumstances():
    """What a fork has from the server. Where any of it differs, a command starts cold."""
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt", "user")]
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(("PYTHON", "LANG", "LC_")))
    return repr([namespaces, variables, os.sched_getaffinity(0), os.getuid(), sys.prefix])


def open_files():
    listed = os.listdir("/proc/self/fd")  # with the descriptor of the listing itself, which is closed by now
    return sorted(int(name) for name in listed if os.path.lexists(f"/proc/self/fd/{name}"))


def take_over(module, arguments):
    """Returns only if the command is to start cold."""
    address, _, servers = os.environ.get(SERVER, "").partition("\n")
    if servers != circumstances():
        return
    files = open_files()
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], files)
    request = [module, arguments, dict(os.environ), os.getcwd(), files]
    server.sendall(json.dumps(request).encode() + b"\n")
    for file in files[3:]:  # a lock or a port must be held by the host alone
        os.close(file)

    answers = server.makefile()
    pid = int(answers.readline())
    kill = os.killpg if os.getpgrp() == os.getpid() else os.kill  # a group's leader is signalled as a group

    def pass_on(number, _):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, number)

    for number in PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    if (status := int(answers.readline())) < 0:
        if -status in PASSED_ON:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
