"""How a user's word for a node, a number or a name, becomes the peer's index."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from launcher.inputs.tables import number, whole
from protocol.config.topology import Graph, check_size
from protocol.errors import InputError

MAX_NAME = 100
NODE_HEADINGS = tuple(
    word + suffix
    for word in ("node", "peer", "client", "member", "host", "machine", "device", "instance", "worker")
    for suffix in ("", "s", "id", "name", "number")
)


def identity(label: str) -> str:
    """What all spellings of one node share: 7, 07 and 7.0; Alba and ALBA."""
    value = whole(label.strip())
    name = unicodedata.normalize("NFKC", " ".join(label.split())).casefold().rstrip(".")
    return name if value is None else str(value)


def natural(name: str) -> list[str | int]:
    """A sort key that puts node2 before node10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


def _name(label: str) -> str:
    value = whole(label)
    if value is not None and value >= 0:
        return str(value)
    name = " ".join(label.split())
    if number(name) is not None or re.fullmatch(r"[\d\s,;|]*|#.*|nan|.*[;|].*", name, re.IGNORECASE):
        raise InputError(f"{label!r:.80} is neither a node's number nor a name")
    if len(name) > MAX_NAME or not name.isprintable():
        raise InputError(f"the name {name!r:.80} is not printable text of at most {MAX_NAME} characters")
    return name


def are_names(labels: Sequence[object]) -> bool:
    """Whether each of these can stand for a node, and no two for the same."""
    try:
        names = {identity(_name(str(label))) for label in labels if isinstance(label, str | int | float)}
    except InputError:
        return False
    return len(names) == len(labels)


def labelled_graph(links: Sequence[tuple[str, str]], declared: Iterable[str] = ()) -> Graph:
    """Index the nodes in natural order. Labels other than 0 to n - 1 are kept as names."""
    identities: dict[str, str] = {}
    names: dict[str, str] = {}
    for label in (*declared, *(end for link in links for end in link)):
        if label not in identities:
            identities[label] = identity(label)
            names.setdefault(identities[label], _name(label))
            check_size(len(names))
    order = {key: index for index, key in enumerate(sorted(names, key=lambda key: (natural(key), key)))}
    numbered = all(key == str(index) for key, index in order.items())
    edges = ((order[identities[a]], order[identities[b]]) for a, b in links)
    return Graph.of(len(order), edges, None if numbered else tuple(names[key] for key in order))


class Roster:
    """The peers of a run. Where the topology has numbers of its own, only those count."""

    def __init__(self, nodes: int, names: Sequence[str] | None) -> None:
        self.names = list(names or map(str, range(nodes)))
        self._index = {identity(name): index for index, name in enumerate(self.names)}
        if not any(key.isdigit() for key in self._index):
            self._index |= {str(index): index for index in range(nodes)}

    def find(self, label: object) -> int | None:
        return self._index.get(identity(str(label)))

    def index(self, label: object) -> int:
        index = self.find(label)
        if index is None:
            names = self.names if len(self.names) <= 8 else [*self.names[:3], "...", self.names[-1]]
            shown = label if re.fullmatch(r"[\w.-]{1,80}", str(label)) else f"{label!r:.80}"
            raise InputError(f"node {shown} is not among the {len(self.names)} nodes ({', '.join(names)})")
        return index
