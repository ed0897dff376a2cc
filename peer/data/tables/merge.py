"""The one encoding that the summaries of all sites lead to. No row is seen here."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from peer.data.labels import natural
from peer.data.tables import targets
from peer.data.tables.cells import heading_key
from peer.data.tables.encoding import Encoding, Feature
from peer.data.tables.kinds import FEW_VALUES, is_among, is_ignored
from peer.data.tables.limits import MAX_CATEGORIES, MAX_WIDTH, check_limit
from peer.data.tables.sheet import Warnings
from peer.data.tables.summary import ColumnSummary, Moments, SiteSummary
from protocol.config.settings import Data
from protocol.errors import InputError

_IGNORED = "the settings ignore them or partition by them"
_CAUSES = {
    "ignored": _IGNORED,
    "empty": "they have no values",
    "identifier": "they look like identifiers or free text (data.keep overrides this; --text reads text)",
    "too few": "no site has enough like values to show through the noise (an example table needs none)",
    "unclear date": "they hold times of day or unclear dates (write dates like 2024-01-31)",
}


def merge(sites: Sequence[SiteSummary], classes: tuple[str, ...], data: Data) -> Encoding:
    """`classes` are those that the user chose, if any."""
    first, warnings = sites[0], Warnings()
    for site in sites:
        ours = (data.label or first.label.name, data.text or first.text)
        for mine, theirs in zip(ours, (site.label.name, site.text), strict=True):
            if heading_key(mine or "") != heading_key(theirs or ""):
                raise InputError(f"the site {site.site} has the label or text {theirs!r}, and not {mine!r}")
    label = _label(sites, classes, data, warnings)
    features, left_out = ([], []) if first.text else _features(sites, data, warnings)
    width = sum(feature.width for feature in features)
    check_limit("the columns", width, MAX_WIDTH, "inputs; leave some out with data.ignore")
    return Encoding(
        format="text" if first.text else "table",
        label=first.label.name,
        text=first.text,
        features=tuple(features),
        width=width,
        left_out=tuple(left_out),
        decimal=data.decimal,
        missing=data.missing,
        warnings=tuple(warnings),
        **label,
    )


def _label(
    sites: Sequence[SiteSummary], classes: tuple[str, ...], data: Data, warnings: Warnings
) -> dict[str, Any]:
    labels, rows = [site.label for site in sites], sum(site.rows for site in sites)
    name, values = labels[0].name, {label.values for label in labels}
    is_guess = values == {"whole numbers"} and not data.label_kind
    if not classes and not targets.holds_classes(labels, rows, data):
        moments = Moments.merged([label.moments for label in labels])
        if not moments or not moments.std:
            raise InputError(f"the label {name!r} must vary, over at least {data.min_count} training rows")
        if is_guess:
            text = f"the whole numbers of {name!r} are taken as a quantity; or set data.label_kind=classes"
            warnings.append(("label-kind-guessed", text))
        return {"label_mean": moments.mean, "label_std": moments.std}
    if "names" in values and (odd := [s.site for s in sites if s.label.values != "names"]):
        named = next(site.site for site in sites if site.label.values == "names")
        raise InputError(
            f"the label {name!r} holds numbers at {odd[0]} and names at {named}; write it alike at both, "
            "or set data.label_kind"
        )
    classes = classes or targets.all_classes(labels)
    if len(classes) < 2:
        raise InputError(f"the label {name!r} gives the classes {list(classes)}; training needs two or more")
    if is_guess and len(classes) > 2:
        text = f"the whole numbers of {name!r} are taken as classes; or set data.label_kind=number"
        warnings.append(("label-kind-guessed", text))
    if rows and len(classes) > max(FEW_VALUES, rows / 2):
        text = f"most values of {name!r} are a class of their own; if they are numbers, set data.label_kind"
        warnings.append(("label-kind-guessed", text))
    if len({name.casefold() for name in classes}) < len(classes):
        warnings.append(("label-kind-guessed", f"in {name!r}, a letter and its capital are two classes"))
    return {"classes": classes}


def unknown_columns(sites: Sequence[SiteSummary], data: Data) -> list[str]:
    """A complaint about each heading in the settings that is no site's feature."""
    known = {heading_key(column.name) for site in sites for column in site.columns}
    return [
        f"data.{setting} names {name!r}, which is the label or no column at all"
        for setting in ("ignore", "keep", "categorical")
        for name in getattr(data, setting)
        if heading_key(name) not in known
    ]


def _features(
    sites: Sequence[SiteSummary], data: Data, warnings: Warnings
) -> tuple[list[Feature], list[str]]:
    """The features, in the order of their names, and the columns that are left out."""
    if complaints := unknown_columns(sites, data):
        raise InputError(complaints[0])
    columns: dict[str, list[tuple[SiteSummary, ColumnSummary]]] = {}
    for site in sites:
        for column in site.columns:
            columns.setdefault(heading_key(column.name), []).append((site, column))
    features: list[Feature] = []
    causes: dict[str, list[str]] = {}
    for key in sorted(columns, key=natural):
        found = _feature(columns[key], sites, data)
        if isinstance(found, Feature):
            features.append(found)
        else:
            causes.setdefault(found, []).append(columns[key][0][1].name)
    texts = [
        f"columns left out, since {cause}: {', '.join(map(repr, names))}" for cause, names in causes.items()
    ]
    if not features:
        raise InputError("; ".join(["no column is left to learn from", *texts]))
    warnings += [("column-left-out", text) for text in texts]
    return features, [name for names in causes.values() for name in names]


def _feature(
    found: list[tuple[SiteSummary, ColumnSummary]], sites: Sequence[SiteSummary], data: Data
) -> Feature | str:
    """A column's feature, or why it has none."""
    columns = [column for _, column in found]
    name, rows = columns[0].name, sum(site.rows for site in sites)
    is_kept, optional = is_among(name, data.keep), len(found) < len(sites)
    if is_ignored(name, data) or any(column.kind == "ignored" for column in columns):
        return _IGNORED
    if optional and not is_kept:
        having = {id(site) for site, _ in found}
        lacking = next(site.site for site in sites if id(site) not in having)
        return f"the site {lacking} lacks them (data.keep overrides this)"
    votes: Counter[str] = Counter()
    for column in columns:
        votes[column.kind] += column.filled
    if any(column.kind == "unclear date" for column in columns):
        return _CAUSES["unclear date"]
    if (kind := max(votes, key=votes.__getitem__)) in _CAUSES:
        return _CAUSES[kind]
    for site, column in found:
        if column.kind not in (kind, "empty", "identifier", "too few"):
            other = next(site.site for site, column in found if column.kind == kind)
            raise InputError(
                f"the column {name!r} holds a {column.kind} at {site.site} and a {kind} at {other}; "
                "correct it, or use data.missing, data.categorical or data.ignore"
            )
    filled = votes.total()
    shared: dict[str, Any] = {
        "name": name,
        "kind": kind,
        "flag": filled < rows or optional,
        "optional": optional,
    }
    too_few = f"their values are too rare for a summary to give them (data.min_count is {data.min_count})"
    if kind == "category":
        counts = sum((Counter(column.categories) for column in columns), Counter[str]())
        if not counts:
            return too_few
        common = sorted(counts, key=lambda category: (-counts[category], category))[:MAX_CATEGORIES]
        other_rows = filled - sum(counts[category] for category in common)
        feature = Feature(categories=tuple(sorted(common, key=natural)), other=other_rows > 0, **shared)
        varies = feature.width > 1
    else:
        moments = Moments.merged([column.moments for column in columns])
        if not moments or (moments.count < filled and not moments.std and not is_kept):
            return too_few
        feature = Feature(mean=moments.mean, std=moments.std or 1, **shared)
        varies = bool(moments.std) or feature.flag
    return (
        feature
        if varies or is_kept
        else "they have one value in all training rows (data.keep overrides this)"
    )
