"""Published and measured figures, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from launcher.report.groups import MEASURES, Figure, Group
from launcher.report.published import Claim, Published
from launcher.report.tables import Table, Value, written
from launcher.sweep.facets import differing, names, same

LENGTHS = ("rounds", "epochs")


@dataclass(frozen=True)
class Pair:
    claim: Claim
    group: Group | None
    remark: str  # what else sets the run apart

    @property
    def status(self) -> str:
        return self.group.status if self.group else "not run"

    def figures(self, metric: str) -> tuple[Figure | None, Figure | None, float | None]:
        """Published, measured, and the difference. As in papers, the spread is over peers."""
        published = self.claim.figures.get(metric)
        measured = self.group.figure(metric) if self.group else None
        if not self.group or not measured:
            return published, None, None
        spread = self.group.figure(f"{metric}_std") if f"{metric}_std" in MEASURES else None
        difference = measured.mean - published.mean if published else None
        return published, Figure(measured.mean, spread.mean if spread else None), difference


class Comparison:
    """Every published row, in its order, and then the started runs that match none."""

    def __init__(self, published: Published, groups: Sequence[Group]) -> None:
        self._published = published
        claims = published.claims
        # A shorter run is still compared, and says so, unless the length tells published rows apart.
        loose = [key for key in LENGTHS if len({claim.settings.get(key) for claim in claims}) == 1]
        tables = [group.facets for group in groups]
        unnamed = [key for key in differing(tables) if key not in (*published.keys, *loose)]
        remarks = dict(zip((group.name for group in groups), names(tables, unnamed), strict=True))
        self.pairs: list[Pair] = []
        for claim in claims:
            wanted = {key: value for key, value in claim.settings.items() if key not in loose}
            found = [group for group in groups if all(_has(group, *item) for item in wanted.items())]
            for group in found:
                remark = [remarks[group.name], *_other_length(claim, group, loose)]
                if group.status == "not run" and len(found) == 1:
                    remark = []
                self.pairs.append(Pair(claim, group, ", ".join(filter(None, remark))))
            if not found:
                self.pairs.append(Pair(claim, None, ""))
        matched = {pair.group.name for pair in self.pairs if pair.group}
        for group in groups:
            if group.name not in matched and group.status != "not run":
                settings = {key: _value(group, key, claims) for key in published.keys}
                self.pairs.append(Pair(Claim(settings, {}, ""), group, remarks[group.name]))

    def table(self) -> Table:
        pairs, published = self.pairs, self._published
        values = {key: {pair.claim.settings.get(key, "") for pair in pairs} for key in published.keys}
        keys = [key for key in published.keys if key == "method" or len(values[key]) > 1]
        remarked = any(pair.remark for pair in pairs)
        headings = [*keys, *["run with"] * remarked, "runs"]
        texts = len(headings)
        for metric in published.metrics:
            headings += [f"published {MEASURES[metric].heading}", "measured", "difference"]
        rows = []
        for pair in pairs:
            row = [
                *(pair.claim.settings.get(key, "") for key in keys),
                *[pair.remark] * remarked,
                pair.status,
            ]
            for metric in published.metrics:
                theirs, ours, difference = pair.figures(metric)
                row += [written(theirs), written(ours), "-" if difference is None else f"{difference:+.2f}"]
            rows.append(row)
        shared = ", ".join(f"{key}={min(values[key])}" for key in published.keys if key not in keys)
        caption = [published.credit, f"Published for {shared}." * bool(shared), "± is the spread over peers."]
        caption += dict.fromkeys(pair.claim.note for pair in pairs)
        return Table("Published and measured", " ".join(filter(None, caption)), headings, rows, texts)

    def tidy(self) -> list[list[Value]]:
        keys = self._published.keys
        rows: list[list[Value]] = [[*keys, "run_with", "status", "metric", "runs"]]
        rows[0] += ["published", "published_std", "measured", "measured_std", "difference", "std_over_seeds"]
        for pair in self.pairs:
            group = pair.group
            head: list[Value] = [*(pair.claim.settings.get(key) for key in keys), pair.remark]
            head.append("finished" if group and group.finished == group.trials else pair.status)
            for metric in self._published.metrics:
                theirs, ours, difference = pair.figures(metric)
                over_seeds = group.figure(metric) if group else None
                figures = [*(theirs or (None, None)), *(ours or (None, None)), difference]
                runs = len(group.values(metric)) if group else 0
                rows.append([*head, metric, runs, *figures, over_seeds.std if over_seeds else None])
        return rows


def _has(group: Group, key: str, value: str) -> bool:
    own = group.facets.get(key)
    if key == "pretrained" and value.lower() in ("true", "false"):
        return same(value, own != "none")
    return same(value, own) or (key == "dataset" and same(value, group.trials[0].entry.stands_for or own))


def _value(group: Group, key: str, claims: Sequence[Claim]) -> str:
    """A run's setting, in the file's spelling if it has one."""
    spellings = (claim.settings[key] for claim in claims if key in claim.settings)
    return next((value for value in spellings if _has(group, key, value)), group.facets.get(key, ""))


def _other_length(claim: Claim, group: Group, loose: Sequence[str]) -> list[str]:
    if all(_has(group, key, claim.settings[key]) for key in loose if key in claim.settings):
        return []
    key = "rounds" if group.facets["epochs"] == "none" else "epochs"
    return [f"{key}={group.facets[key]}"]
