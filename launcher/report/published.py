"""A CSV file of published figures: columns of settings, and columns of metrics."""

from dataclasses import dataclass
from pathlib import Path

from launcher.inputs.files import blame, read_text
from launcher.inputs.tables import Row, number, parse_table, plain
from launcher.plan.request import SHORT_KEYS
from launcher.report.groups import Figure
from launcher.sweep.facets import Facets, known_keys
from protocol.errors import InputError
from protocol.record.summary import METRICS

MAX_LINES = 2000
COMPARED = ("accuracy", "departed_accuracy", *METRICS[1:])
_NUMBERS = [name + suffix for name in COMPARED for suffix in ("", "_std")]
_BLANKS = ("-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na")


@dataclass(frozen=True)
class Claim:
    settings: Facets  # a setting that is not named may have any value
    figures: dict[str, Figure]
    note: str


@dataclass(frozen=True)
class Published:
    credit: str
    keys: list[str]
    metrics: list[str]
    claims: list[Claim]


def read_published(path: Path) -> Published:
    settings = [key for key in known_keys() if key != "seed"]
    headings = {key: [plain(SHORT_KEYS.get(key, key))] for key in [*settings, *_NUMBERS]}
    headings["note"] = ["notes", "remark", "remarks", "comment", "comments", "source"]
    with blame(path):
        table = parse_table(read_text(path), MAX_LINES)
        found = next(filter(None, (table.headed(headings, ["method", name]) for name in COMPARED)), None)
        if not found:
            raise InputError(f"it needs a header with `method` and one of {', '.join(COMPARED)}")
        for column, heading in enumerate(found.header.cells):
            if heading and column not in found.columns.values():
                raise found.header.fault(f"the column {heading!r:.80} is no setting, metric or `note`")
        keys = [key for key in found.columns if key in settings]
        claims = [_claim(row, found.record(row), keys) for row in found.rows]
        if not claims:
            raise InputError("it has no rows under its header")
    credit = " ".join(", ".join(row.cells) for row in table.comments if row != found.header)
    return Published(credit, keys, [name for name in COMPARED if name in found.columns], claims)


def _claim(row: Row, record: dict[str, str], keys: list[str]) -> Claim:
    if "method" not in record:
        raise row.fault("it names no method")
    values = {}
    for name in _NUMBERS:
        if name in record and record[name].lower() not in _BLANKS:
            if (value := number(record[name].removesuffix("%").strip())) is None:
                raise row.fault(f"{name} is {record[name]!r:.80}, which is not a number")
            values[name] = value
    figures = {name: Figure(values[name], values.get(f"{name}_std")) for name in COMPARED if name in values}
    return Claim({key: record[key] for key in keys if key in record}, figures, record.get("note", ""))
