"""A run's summary as a table for the terminal."""

from collections import Counter
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from protocol.record.summary import METRICS

MAX_ROWS = 40


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _whereabouts(member: dict[str, Any] | None) -> str:
    if not member or member["state"] in ("admitted", "left", "removed"):
        return "-"
    return member["address"] or "dials out"


def print_summary(summary: dict[str, Any], every_peer: bool = False) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    peers = summary["peers"]
    if len(peers) > MAX_ROWS and not every_peer:
        peers = [peer for peer in peers if peer["state"] != "finished"][:MAX_ROWS]
    table = Table("peer", "state", box=box.SIMPLE_HEAD, pad_edge=False)
    main = next(iter(summary["metrics"]), "accuracy")
    for heading in ("round", "samples", *(("test %", "departed %") if main == "accuracy" else (main,))):
        table.add_column(heading, justify="right")
    members = {member["id"]: member for member in summary.get("members", ()) if "address" in member}
    if members:
        table.add_column("address", overflow="fold")
    for peer in peers:
        counts = (
            str(peer["round"]) if peer["round"] or peer["samples"] is not None else "-",
            "-" if peer["samples"] is None else str(peer["samples"]),
        )
        scores = [percent(peer["accuracy"]), percent(peer["departed_accuracy"])]
        if main != "accuracy":
            scores = [number(peer["metrics"].get(main))]
        where = [Text(_whereabouts(members.get(peer["id"])))] * bool(members)
        table.add_row(Text(peer["name"]), peer["state"], *counts, *scores, *where)
    if peers:
        console.print(table)
    states = Counter(peer["state"] for peer in summary["peers"])
    apart = "".join(f", {states[state]} {state}" for state in ("isolated", "paused") if states[state])
    finished = f"{states['finished']} of {states.total()} peers finished"
    console.print(f"{summary['method']}: {summary['state']}; {finished}{apart}")
    if unseen := states["no log"]:
        console.print(f"{unseen} have logged nothing here; `launcher collect` brings in other machines' logs")
    for key, label in (("accuracy", "test accuracy"), ("departed_accuracy", "on departed members' data")):
        if summary[key]:
            console.print(f"{label:<27}{summary[key]['mean']:.2f}% ± {summary[key]['std']:.2f}")
    for key, prefix in (("metrics", "test"), ("departed_metrics", "departed"), ("method_metrics", "last")):
        for name, figure in summary[key].items():
            if key == "method_metrics" or name not in METRICS:
                console.print(f"{f'{prefix} {name} ':<27}{number(figure['mean'])} ± {figure['std']:.2g}")
    if spent := summary.get("privacy"):
        console.print(
            f"{'privacy':<27}ε = {spent['epsilon']:.3g}, δ = {spent['delta']:g} at most, for each member"
        )
    seconds = dict(summary["seconds"])
    total = seconds.pop("total")
    console.print(f"{'time':<27}{total:.1f} s ({', '.join(f'{k} {v:.1f}' for k, v in seconds.items())})")
    console.print(f"{'sent':<27}{summary['bytes'] / 1e6:,.1f} MB")
    for warning in summary["warnings"]:
        Console(highlight=False, markup=False, soft_wrap=True, stderr=True).print(
            f"warning: {warning['text']}"
        )
