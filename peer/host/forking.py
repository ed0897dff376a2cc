"""Work in forked children. The host itself touches no tensor and no CUDA, or its children would break."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable

from peer.runtime.allocator import keep_freed_memory
from protocol.errors import InputError

_held_by_host: list[int] = []  # descriptors that children must not keep open


def hold(lock: int) -> None:
    """Keep a lock's descriptor for as long as the host lives, and no longer."""
    os.set_inheritable(lock, False)
    _held_by_host.append(lock)


def fork(work: Callable[[], int]) -> int:
    """Run `work` in a child, whose exit status it returns. Returns the child's process id."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        while _held_by_host:
            os.close(_held_by_host.pop())
        keep_freed_memory()
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


class ChildCall[T]:
    """A call that runs in a child. Its result comes back through a private pipe."""

    def __init__(self, call: Callable[[], T], what: str) -> None:
        self._what = what
        self._answer, writer = os.pipe()

        def work() -> int:
            outcome: T | InputError | OSError
            try:
                outcome = call()
            except InputError as error:
                outcome = InputError(str(error))
            except OSError as error:
                outcome = OSError(str(error))
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
            return 0

        self._pid = fork(work)
        os.close(writer)

    def result(self) -> T:
        with open(self._answer, "rb") as pipe:
            answer = pipe.read()
        if os.waitpid(self._pid, 0)[1]:
            raise ChildProcessError(f"{self._what} failed")
        outcome: T | InputError | OSError = pickle.loads(answer)
        if isinstance(outcome, InputError | OSError):
            raise outcome
        return outcome
