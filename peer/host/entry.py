"""How each of this package's commands begins and ends."""

import os
import resource
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from protocol.errors import InputError, exit_status


def main(work: Callable[[], int | None]) -> NoReturn:
    """Exit with the status that `work` returns, or with its error in the form that the launcher reads."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's threads would not survive the fork
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(65_536, most) if most > 0 else 8192, most))
    try:
        status = work() or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = exit_status(error)
    except KeyboardInterrupt:
        status = 130
    sys.stdout.flush()
    os._exit(status)  # unloading torch takes longer than a short run's last rounds
