"""A real peer 0, whose fellow members 1 and 2 are played by the test, on loopback."""

import contextlib
import os
import signal
import subprocess

import numpy as np
import running
import zmq

from experiments.fake_network import sizes_of
from launcher.plan import request
from launcher.plan.planning import plan
from launcher.runs import children
from launcher.runs.ports import reserve_ports
from peer.net import control
from peer.net.keys import curve_public, curve_secret, make_keys
from protocol.config.presets import overlay
from protocol.config.spec import Address
from protocol.directory.credentials import Credentials
from protocol.record.entries import read_directory
from protocol.record.folder import RunFolder
from protocol.record.key_files import read_identity, read_public
from protocol.wire import seals
from protocol.wire.encoding import Encoding
from protocol.wire.messages import Model

SIZES = sizes_of((1, 8, 8), tuple("0123456789"), values=650)


def model(round, value=0.0, values=SIZES.values):
    return Model(round, degree=1, samples=10, payload=np.full(values, value, np.float32).tobytes())


class Mock:
    def __init__(self, out, method, rounds, ports, context, changes):
        flags = {"nodes": 3, "partition": "iid", "device": "cpu", "model": running.LINEAR[1]}
        asked = request.gather(None, method=method, rounds=rounds, topology="ring", **flags)
        settings = {"network.silence": 100, "network.startup": 100, "synthetic.iterations": 1}
        spec = plan(request.stack(asked, request.layer(settings))).spec
        addresses = [Address(port=holder.getsockname()[1]).model_dump() for holder in ports]
        self.spec = spec.checked(
            overlay(spec.model_dump(), {"addresses": addresses, "edges": [(0, 1), (1, 2)]}, changes)
        )
        self.out, self.run, self.codec = out, RunFolder(out), Encoding(self.spec, SIZES)
        self._context, self._sockets = context, []
        out.mkdir()
        self.run.spec.write_text(self.spec.to_json())
        make_keys(self.run, self.spec, range(3))
        self._inbox = self._open(zmq.ROUTER)
        self._inbox.curve_server, self._inbox.curve_secretkey = True, self.keys(1)[1]
        self._inbox.rcvtimeo = 100_000
        self._inbox.bind(f"tcp://{self.spec.addresses[1]}")
        self.host = subprocess.Popen(children.command("start", out, "--peers", 0), start_new_session=True)

    def _open(self, kind):
        self._sockets.append(self._context.socket(kind))
        return self._sockets[-1]

    def keys(self, node):
        return curve_public(read_public(self.run, node)), curve_secret(self.run, node)

    def sealed(self, held):
        credentials = Credentials(
            read_identity(self.run, held.origin), read_directory(self.run, self.spec, 0)
        )
        return seals.sealed(held, SIZES, credentials)

    def dial(self, keys, server=None):
        """A connection to peer 0."""
        push = self._open(zmq.DEALER)
        push.sndhwm, push.sndtimeo = 0, 1000
        push.curve_publickey, push.curve_secretkey = keys
        push.curve_serverkey = server or self.keys(0)[0]
        push.connect(f"tcp://{self.spec.addresses[0]}")
        return push

    def call(self):
        """As member 1, a connection on which peer 0 has heard the first words, and takes large messages."""
        push = self.dial(self.keys(1))
        push.send_multipart(control.encode(control.Hello(only_pulses=True)))
        assert push.poll(100_000)
        return push

    def answer(self):
        """Take the connection that peer 0 opens to member 1."""
        identity, _ = self._inbox.recv_multipart()
        self._inbox.send_multipart([identity, *control.encode(control.Taken())])

    def send(self, *messages):
        """As member 1. A list is sent as it is, frame by frame."""
        for message in messages:
            self.push.send_multipart(message if isinstance(message, list) else self.codec.encode(1, message))

    def hear(self, wanted):
        while not wanted(message := self.codec.decode(0, self._inbox.recv_multipart()[1:])):
            pass
        return message

    def stop_listening(self):
        self._inbox.close(linger=0)

    def events(self, kind):
        return running.events(self.out, 0, kind)

    def wait_for(self, kind, count=1):
        running.wait_for(lambda: len(self.events(kind)) >= count or self.host.poll() is not None)
        assert len(self.events(kind)) >= count, self.events("error")
        return self.events(kind)


@contextlib.contextmanager
def mocked(out, method, rounds, **changes):
    """`changes` are to run.json."""
    ports, context = reserve_ports(3), zmq.Context()
    mock = Mock(out, method, rounds, ports, context, changes)
    try:
        mock.answer()
        mock.hear(lambda _: True)
        mock.push = mock.call()
        yield mock
    finally:
        if mock.host.poll() is None:
            os.killpg(mock.host.pid, signal.SIGKILL)
        mock.host.wait()
        context.destroy(linger=0)
        for holder in ports:
            holder.close()
