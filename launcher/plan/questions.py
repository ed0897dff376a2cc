"""What planning must ask a host process, since the launcher imports neither torch nor users' code."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from launcher.runs import children
from protocol.config.plugin import plugin_of
from protocol.config.presets import Tree
from protocol.config.settings import Settings
from protocol.config.spec import RunSpec
from protocol.record.folder import RunFolder


class Description(NamedTuple):
    """Of a user's method or task."""

    base: str  # the built-in method or task whose defaults it starts from
    defaults: list[Tree]  # the run's settings that it changes, its base classes' first
    keys: list[str]  # its own settings
    settings: Tree  # their defaults


class Kind(NamedTuple):
    """Of a data source."""

    task: str
    sites: list[str]  # where it is a folder with a table for each


class Survey(NamedTuple):
    samples: int  # for training
    groups: list[str] | None


class Questions:
    """Each is asked once, for as long as this object lives: one run's planning, or one sweep's."""

    def __init__(self) -> None:
        self._answers: dict[str, Any] = {}

    def describe(self, role: str, name: str) -> Description:
        if (key := f"{role} {name}") not in self._answers:
            self._answers[key] = children.ask("describe", name, "--role", role)
        return Description(**self._answers[key])

    def identify(self, source: str) -> Kind:
        if not Path(source).is_absolute() or plugin_of(source):  # a name, or a function that gives pictures
            return Kind("images", [])
        if source not in self._answers:
            self._answers[source] = children.ask("identify", source)
        return Kind(**self._answers[source])

    def survey(self, settings: Settings) -> Survey:
        reading = {
            key: getattr(settings, key) for key in ("task", "task_settings", "data", "model", "cuda_graphs")
        }
        probe = RunSpec.checked(reading | {"id": "probe", "topology": "none", "nodes": 1, "edges": ()})
        if (key := json.dumps(probe.model_dump())) not in self._answers:
            with tempfile.TemporaryDirectory() as folder:
                RunFolder(Path(folder)).spec.write_text(probe.to_json())
                self._answers[key] = children.ask("survey", folder)
        return Survey(**self._answers[key])
