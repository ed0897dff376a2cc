"""The one way in from the launcher, a container or a Slurm job: `python -P -m peer.host STEP FOLDER`.

In a run folder:
  start     run this machine's peers from where they were, and score them
  check     read the data, try the model, and write the initial one
  survey    print what planning needs to know of the data
  export    write one peer's model for plain PyTorch
  predict   print one peer's predictions for some files; the folder may also be an export
In a bundle, which `launcher compose`, `slurm` or `hosts` wrote:
  prepare   once, where the run is planned: deal the shards, and write the initial model
  keys      make the key pairs of some members
  knock     in a group, before `run`: try the other members, and fetch the files and the directory from one
  recover   before a run on a shared disk goes on: check and mend all members' stored files
  run       on each machine or in each container: run its members, from where they were
  conclude  where the logs have come together: score the run, and write summary.json
With FILE.py:NAME in place of the folder:
  describe  print the defaults and settings of a user's method or task
With a data source in place of the folder:
  identify  print which built-in task it calls for
  summarize write a table's summary, and print the warnings
"""

import argparse
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from pydantic_core import to_json

from peer.host.importing import tune_libraries, uncollected
from protocol.errors import InputError, exit_status
from protocol.record.folder import RunFolder

BUNDLE_STEPS = ("prepare", "keys", "recover", "run", "conclude")


def _ids(text: str) -> list[int]:
    return sorted({int(part) for part in text.split(",")})


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m peer.host", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "step",
        choices=[
            "start",
            "check",
            "survey",
            "export",
            "predict",
            *BUNDLE_STEPS,
            "knock",
            "describe",
            "identify",
            "summarize",
        ],
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=_ids, help="the members, as in 0,3,4 (default: all)")
    parser.add_argument("--spec", type=Path, help="start: the file that becomes run.json, if all is well")
    parser.add_argument("--lock", type=int, help="start: the descriptor by which the launcher locked the run")
    parser.add_argument("--score-only", action="store_true", help="start: the peers have finished")
    parser.add_argument("--out", type=Path, help="export, summarize: where to")
    parser.add_argument("--inputs", type=Path, help="predict: a JSON file that lists the files and folders")
    parser.add_argument("--role", choices=["method", "task"], help="describe: which of the two it is")
    parser.add_argument("--local", type=json.loads, default={}, help="this machine's own settings, as JSON")
    parser.add_argument("--privacy", type=json.loads, default={}, help="summarize: the budget, as JSON")
    parser.add_argument("--apart", action="store_true", help="prepare: the members read their own folders")
    parser.add_argument("--contained", action="store_true", help="run: one of a machine's containers")
    parser.add_argument(
        "--sole", action="store_true", help="run: the folder's only host; a signal stops no other"
    )
    parser.add_argument("--listen", help="knock, run: this machine's address as JSON; null if it dials out")
    parser.add_argument("--look", action="store_true", help="knock: only fetch the files; do not join yet")
    parser.add_argument(
        "--wait", action="store_true", help="conclude: wait for all hosts. knock: keep trying"
    )
    parser.add_argument("--launched", type=float, default=time.time(), help=argparse.SUPPRESS)
    return parser.parse_args()


def _do(arguments: argparse.Namespace) -> int:
    """Each step imports only what it needs: most of a short one's time is the import of torch."""
    tune_libraries()
    run = RunFolder(arguments.folder)
    if arguments.step in ("start", "run") and sys.platform != "linux":
        raise InputError("peers run on Linux only; use `launcher compose`, or a virtual machine")
    match arguments.step:
        case "start" | "check":
            from peer.host import local

            return local.start(run, arguments) if arguments.step == "start" else local.check(run)
        case "survey" | "describe":
            with uncollected():
                from peer.host import questions

            asks_data = arguments.step == "survey"
            answer = questions.survey(run) if asks_data else questions.describe(arguments.role, str(run.path))
            print(
                "\n" + to_json(answer, fallback=repr).decode()
            )  # the last line, whatever users' code printed
        case "identify":
            from peer.data.kinds import identify

            print(json.dumps(identify(run.path)))
        case "summarize":
            from peer.data.tables import write_summary
            from protocol.config.settings import Data, Privacy

            data, privacy = Data.checked(arguments.local), Privacy.checked(arguments.privacy)
            print(json.dumps(write_summary(data, str(run.path), arguments.out, privacy)))
        case "knock":
            from peer.host import entering

            print(to_json(entering.step(arguments)).decode())
        case "export":
            with uncollected():
                from peer.host import trained

            trained.export(arguments)
        case "predict":
            with uncollected():
                from peer.host import trained

            print("\n" + json.dumps(trained.predict(arguments)))
        case _:
            from peer.host import bundled

            return bundled.step(arguments)
    return 0


def main() -> NoReturn:
    """Exit with the step's status, or with its error in the form that the launcher reads."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's threads would not survive the fork
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(65_536, most) if most > 0 else 8192, most))
    try:
        status = _do(_parse_arguments())
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = exit_status(error)
    except KeyboardInterrupt:
        status = 130
    sys.stdout.flush()
    os._exit(status)  # unloading torch takes longer than a short run's last rounds


if __name__ == "__main__":
    main()
