"""Which members this machine can reach, and on whose side the fault lies where it cannot."""

import errno
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from protocol.config.spec import Address

PATIENCE = 2.0  # seconds, for all attempts together
_LOCAL_ERRORS = (errno.ENETUNREACH, errno.ENETDOWN, errno.EACCES, errno.EPERM, errno.EADDRNOTAVAIL)

Outcome = Literal["open", "closed", "silent", "no route", "unknown name", "other key"]


@dataclass
class Attempt:
    name: str
    key: bytes  # CURVE, as Z85
    address: Address
    outcome: Outcome = "silent"
    ip: str = ""

    def __str__(self) -> str:
        return f"{self.name} at {self.address}"

    def make(self) -> None:
        try:
            self.outcome = "unknown name"
            host = self.address.host
            self.ip = host if ":" in host else socket.gethostbyname(host)
            self.outcome = "silent"
            socket.create_connection((self.ip, self.address.port), PATIENCE).close()
            self.outcome = "open"
        except ConnectionRefusedError:
            self.outcome = "closed"
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in _LOCAL_ERRORS:
                self.outcome = "no route"


def try_all(attempts: Sequence[Attempt]) -> None:
    threads = [threading.Thread(target=attempt.make, daemon=True) for attempt in attempts]
    deadline = time.monotonic() + PATIENCE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def findings(attempts: Sequence[Attempt]) -> Iterator[str]:
    """Any answer shows that this machine can dial out, so silence elsewhere is not its fault."""
    dials_out = any(attempt.outcome in ("open", "closed", "other key") for attempt in attempts)
    silent_hosts = {attempt.ip for attempt in attempts if attempt.outcome == "silent"}
    if dials_out:
        silence = (
            "on its side: others answer, so its machine is down, or its firewall or NAT keeps callers out"
        )
    elif len(silent_hosts) > 1:
        silence = "probably on this side: nobody answers, so look at this machine's network and firewall"
    else:
        silence = (
            "on either side: its machine is down or behind a firewall or NAT, or this one cannot dial out"
        )
    causes = {
        "closed": "on its side: its machine answers, but no member listens on that port now",
        "other key": "on its side: what listens there is not that member, or is frozen",
        "no route": "on this side: this machine has no route there, or its own firewall forbids it",
        "unknown name": "the name does not resolve on this machine",
        "silent": silence,
    }
    for attempt in attempts:
        cause = causes.get(attempt.outcome)
        yield f"cannot reach {attempt} ({cause})" if cause else f"can reach {attempt}"
