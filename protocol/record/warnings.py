"""All that makes a run's result other than it seems, gathered for its summary."""

from collections.abc import Mapping

from protocol.config.spec import RunSpec
from protocol.record.history import History


def warnings_of(spec: RunSpec, histories: Mapping[int, History]) -> list[dict[str, str]]:
    """Those of the plan, then those that peers logged. One that several peers logged stands once."""
    found = [*spec.warnings, *(warning for history in histories.values() for warning in history.warnings)]
    return [{"kind": kind, "text": text} for kind, text in dict.fromkeys(found)]
