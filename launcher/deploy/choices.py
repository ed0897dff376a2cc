"""What a member chooses for its own machine: its data, its code, its device and its address."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from launcher.deploy.hosts import Manifest
from launcher.deploy.hosts_file import listening_address
from launcher.inputs.files import blame, parse_json, read_text
from launcher.plan import request
from protocol.config.plugin import ROLE_KEYS, plugin_of
from protocol.config.presets import Tree, overlay
from protocol.config.spec import Address, RunSpec
from protocol.config.strict import Strict
from protocol.errors import InputError
from protocol.record.bundle import NO_DATA, Bundle
from protocol.record.files import write_atomically


class Choices(Strict):
    """`choices.json`. It is kept, so that the member need not name them again."""

    data: tuple[str, ...] = ()  # one source for each of the machine's peers
    test: str | None = None
    code: dict[str, str] = {}  # a file for each role that is Python code
    device: str | None = None
    listen: str | None = None  # "none": it only dials out. None: as planned, or else the same
    bind: str | None = None

    @classmethod
    def given(cls, **options: Any) -> Self:
        """From the options of `launcher join`. Paths are made absolute, since they outlast the directory."""
        code = {role: _absolute(file) for role in ROLE_KEYS if (file := options.pop(role, None))}
        data = options.pop("data", None) or ()
        sources = [data] if isinstance(data, str | Path) else data
        test = options.pop("test", None)
        found = {"data": tuple(map(_absolute, sources)), "test": test and _absolute(test), "code": code}
        return cls.checked(options | found)

    @classmethod
    def kept(cls, bundle: Bundle) -> Self:
        path = bundle.home / "choices.json"
        with blame(path):
            return cls.checked(parse_json(read_text(path))) if path.exists() else cls()

    def keep(self, bundle: Bundle) -> None:
        write_atomically(bundle.home / "choices.json", self.model_dump_json(indent=2) + "\n")

    def over(self, earlier: Choices) -> Choices:
        named = {key: value for key, value in self if value} | {"code": earlier.code | self.code}
        return earlier.model_copy(update=named | ({"bind": self.bind} if self.listen else {}))

    def address(self, planned: Address | None = None) -> Address | None:
        if self.bind and self.listen in (None, "none"):
            raise InputError("--bind goes with --listen")
        if self.listen in (None, "none"):
            return None if self.listen else planned
        with blame("--listen"):
            return listening_address(str(self.listen), self.bind)

    def settings(self, bundle: Bundle) -> Tree:
        """Beside a member's own data, only code and paths that it names are used."""
        manifest, spec = Manifest.of(bundle), bundle.read_spec()
        owners = [node for node in manifest.peers if node != spec.hub]
        if manifest.private and not all(bundle.secret_key(node).exists() for node in manifest.peers):
            raise InputError(f"make your keys first: launcher keys {bundle.home}")
        if self.listen and not (spec.open and len(manifest.peers) == 1):
            raise InputError(
                f"--listen goes with a group's bundle of one peer; edit `addresses` in {bundle.spec}"
            )
        reads_nothing = set(self.data) == {NO_DATA}
        if self.data or manifest.private:
            if not spec.data.folders or bundle.shards.exists():
                raise InputError(f"--data: {bundle.home} came with its data")
            self.check_code(bundle, list(spec.plugins))
            if spec.data.test and not (self.test or reads_nothing):
                raise InputError(f"name your copy of the common test set, {spec.data.test!r}, with --test")
            if len(self.data) != len(owners):
                names = ", ".join(map(spec.name, owners))
                raise InputError(f"give --data FOLDER once for each peer of this machine: {names}")
        settings = {"device": self.device, "data.test": self.test, **_code_settings(spec, self.code)}
        mine = dict(zip(owners, self.data, strict=False))
        folders = [mine.pop(node, folder) for node, folder in enumerate(spec.data.folders)]
        data: Tree = {"folders": [*folders, *mine.values()]}  # an invited member's comes after the founders'
        if manifest.private:  # the planner's files are not read here
            data |= {"source": "", "summaries": []}
        return overlay(
            request.layer({key: value for key, value in settings.items() if value}), {"data": data}
        )

    def check_code(self, bundle: Bundle, roles: list[str]) -> None:
        for role in (role for role in roles if role not in self.code):
            raise InputError(
                f"the {role} is Python code: read {bundle.code(role)}, then name it with --{role}"
            )


def _absolute(source: str | Path) -> str:
    """A data set's name, and `none`, stay as they are."""
    plugin = plugin_of(str(source))
    path = Path(plugin.file if plugin else source).expanduser()
    if source == NO_DATA or not path.exists():
        return str(source)
    return str(plugin._replace(file=str(path.absolute())) if plugin else path.absolute())


def _code_settings(spec: RunSpec, code: Mapping[str, str]) -> Tree:
    settings = {}
    for role, file in code.items():
        if not (plugin := spec.plugins.get(role)):
            built_in = request.value_at(spec.model_dump(), ROLE_KEYS[role])
            raise InputError(f"--{role}: this run's {role} is {built_in}, which needs no file")
        settings[ROLE_KEYS[role]] = str(plugin._replace(file=file.removesuffix(f":{plugin.function}")))
    return settings
