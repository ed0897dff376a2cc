"""Runs and sweeps from Python. Each call waits for their end; see docs/python.md."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.cli.privacy import agree_to_budget
from launcher.cli.progress import Progress, Snapshot, in_notebook
from launcher.deploy import founding, invitations, joining, membership
from launcher.deploy.choices import Choices
from launcher.plan import request
from launcher.plan.planning import plan
from launcher.result import Result, RunFailedError, RunWarning
from launcher.result import curves as curves
from launcher.runs import trained
from launcher.runs.reading import Run
from launcher.runs.supervisor import Job
from protocol.record.bundle import Bundle

# True prints it, and a function is called with it. None prints it in a notebook only.
ProgressOption = bool | Callable[[Snapshot], None] | None


def start(
    config: Path | str | None = None,
    *,
    out: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: ProgressOption = None,
    **flags: Any,
) -> Result:
    """Run to the end. `flags` are those of `launcher start`; `settings` maps "section.key" to a value."""
    asked = request.stack(request.gather(config, **flags), request.layer(settings or {}))
    return _wait(Job.start(plan(asked), Path(out) if out else None), progress)


def resume(
    path: Path | str | Result, *, rounds: int | None = None, progress: ProgressOption = None
) -> Result:
    """Go on with a stopped or killed run, or extend one to `rounds` in all. A finished one is only read."""
    run = Run(Path(path))
    if run.is_complete and rounds in (None, run.spec.train.rounds):
        return _warned(Result(run.folder.path, run.summary()))
    return _wait(Job.resume(run, rounds=rounds), progress)


def sweep(
    grid: Path | str | Mapping[str, Any],
    *,
    out: Path | str | None = None,
    jobs: int = 1,
    settings: Mapping[str, Any] | None = None,
    only: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> list[Result]:
    """Run the cells that have not finished, as `launcher sweep` does. `grid` is a file, or its content."""
    from launcher.sweep.sweep import Sweep

    file, content = (Path("sweep"), dict(grid)) if isinstance(grid, Mapping) else (Path(grid), None)
    filters = [
        f"{key}={value}"
        for key, given in (only or {}).items()
        for value in (given if isinstance(given, list) else [given])
    ]
    planned = Sweep(file, Path(out) if out else None, request.layer(settings or {}), filters, content)
    with planned.runner(jobs, quiet=not (in_notebook() if progress is None else progress)) as runner:
        runner.run()
    for cell, summary in runner.outcomes:
        if summary["state"] == "failed":
            raise RunFailedError(Result(cell.path, summary))
    return [_warned(Result(cell.path, Run(cell.path).summary())) for cell in planned.chosen]


def export(
    run: Path | str | Result,
    out: Path | str | None = None,
    *,
    peer: int | str | None = None,
    model: Path | str | None = None,
    task: Path | str | None = None,
) -> Path:
    """Write a model that plain PyTorch loads, as `launcher export` does. Returns its folder."""
    folder = Path(out) if out else Path(run, "export")
    trained.export(Path(run), folder, peer, {"model": model, "task": task})
    return folder


def predict(
    source: Path | str | Result,
    inputs: Path | str | Sequence[Path | str],
    *,
    out: Path | str | None = None,
    peer: int | str | None = None,
    model: Path | str | None = None,
    task: Path | str | None = None,
) -> list[dict[str, Any]]:
    """What a run or an export predicts for files and folders, as records that `pandas.DataFrame` takes."""
    paths = [Path(inputs)] if isinstance(inputs, Path | str) else list(map(Path, inputs))
    found = trained.predict(
        Path(source), paths, Path(out) if out else None, peer, {"model": model, "task": task}
    )
    for text in found.warnings:
        warnings.warn(text, RunWarning, stacklevel=2)
    return [dict(zip(trained.COLUMNS, row, strict=True)) for row in found.rows]


def found(
    out: Path | str,
    config: Path | str | None = None,
    *,
    name: str,
    listen: str,
    bind: str | None = None,
    quorum: int = 2,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Path:
    """Write the bundle of a group's one founder, as `launcher found` does."""
    asked = request.stack(request.gather(config, **flags), request.layer(settings or {}))
    return founding.write(founding.plan_for(asked, name, listen, bind, quorum), Path(out)).home


def invite(
    bundle: Path | str,
    name: str,
    out: Path | str,
    *,
    expires: str = "7d",
    rights: Sequence[str] | None = None,
) -> Path:
    """Write an invitation, and return its file."""
    invitations.invite(Bundle.at(Path(bundle)), name, Path(out), expires, rights)
    return Path(out)


def terms(invitation: Path | str, **options: Any) -> list[str]:
    """What `join` would agree to, with the same options."""
    return invitations.agreement(invitations.read_invitation(Path(invitation)), Choices.given(**options))


def join(
    source: Path | str,
    *,
    out: Path | str | None = None,
    epsilon: float | None = None,
    say: joining.Say = print,
    **options: Any,
) -> Result:
    """Run a bundle's peers until they end; or agree to an invitation, and run the bundle `out`.

    `options` are those of `launcher join`. `say` gets each line that the command would print.
    """
    bundle, choices = invitations.bundle_for(
        Path(source), Path(out) if out else None, Choices.given(**options), say
    )
    if epsilon is not None:
        agree_to_budget(bundle.read_spec(), str(epsilon))
    ending = joining.join(bundle, choices, say)
    result = status(bundle.home)
    if ending.interrupted_here:
        raise KeyboardInterrupt
    if ending.status == 1:
        raise RunFailedError(result)
    return _warned(result)


def leave(bundle: Path | str, *, forget: bool = False, say: joining.Say = print) -> None:
    """Hand over the member's last set, and leave for good."""
    membership.leave(Bundle.at(Path(bundle)), forget, say)


def remove(bundle: Path | str, name: str, *, forget: bool = False, say: joining.Say = print) -> None:
    """Shut a member out."""
    membership.remove(Bundle.at(Path(bundle)), name, forget, say)


def stop(run: Path | str | Result) -> None:
    """Stop every member at a common round, and wait for those on this machine."""
    membership.stop(Run(Path(run)))


def status(run: Path | str | Result) -> Result:
    """A run or a bundle as it stands, whether or not it is running."""
    reading = Run(Path(run))
    return Result(reading.folder.path, reading.summary())


def _wait(job: Job, progress: ProgressOption) -> Result:
    shown = in_notebook() if progress is None else progress is True
    try:
        with Progress(quiet=not shown) as printed:
            show = (lambda run: progress(Snapshot.of(run))) if callable(progress) else printed
            result = Result(job.run.folder.path, job.follow(show))
    except BaseException:
        if job.is_running:
            job.interrupt()
            job.follow(lambda _: None)
        raise
    if result.summary["state"] == "failed":
        raise RunFailedError(result)
    return _warned(result)


def _warned(result: Result) -> Result:
    for warning in result.warnings:
        warnings.warn(f"{result.path}: {warning['text']}", RunWarning, stacklevel=4)
    return result
