"""Loads an exported program. One from elsewhere may hold tensors and tensor operations, and nothing else.

`torch.export.load` unpickles objects, loads compiled libraries, and evaluates some of a program's text as
Python. So it is given a new archive with only the parts that have been checked here.
"""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from protocol.errors import InputError

_GRAPH, _EXAMPLE = "models/model.json", "data/sample_inputs/model.pt"
_PARTS = re.compile(
    r"archive_format|archive_version|byteorder|\.data/(version|serialization_id)"
    r"|data/weights/(weight_\d+|model_weights_config\.json)"
    r"|data/constants/(tensor_\d+|model_constants_config\.json)"
    rf"|{_GRAPH}|{_EXAMPLE}"
)
_SIZE_WORDS = "Symbol|Integer|Rational|Float|Add|Mul|Pow|Mod|PythonMod|FloorDiv|CleanDiv|Max|Min|True|False"
_SIZE_WORDS += "|Equality|Unequality|(Strict)?(Less|Greater)Than|And|Or|Not|true|false"
_NAME = re.compile(r"[\w.+/: -]*")
_TEXTS = {  # what the text under each key may be; all other text must be a plain name
    "target": re.compile(
        r"torch\.ops\.(aten\.(?!from_file|save)\w+\.\w+|higher_order\.(cond|wrap_with_\w+))"
        r"|_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|pow|neg|eq|ne|lt|le|gt|ge|and_|or_)"
        r"|torch\.sym_(int|float|max|min|not|ite)|math\.(ceil|floor|trunc)"
    ),
    "expr_str": re.compile(
        rf"(({_SIZE_WORDS})\b|(positive|integer|nonnegative|real|precision)="
        r"|'[su]\d+'|'[\d.e+-]+'|[\d(), -])*"
    ),
    "as_string": re.compile(r"[\w.,> -]*"),  # an operation's argument, such as the equation of `einsum`
    **dict.fromkeys(
        ("in_spec", "out_spec"),
        re.compile(r'([][{}":, \d]|type|context|children_spec|null|builtins\.(tuple|dict))*'),
    ),
}


def load_program(path: Path, trusted: bool = False) -> nn.Module:
    try:
        return torch.export.load(path if trusted else _checked(path)).module()
    except InputError:
        raise
    except Exception as error:  # the archive, its JSON and the graph each fail in their own ways
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load {path} with torch {torch.__version__} ({type(error).__name__}: {cause})"
        ) from error


def _checked(path: Path) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as checked:
        for name, entry in {entry.partition("/")[2]: entry for entry in archive.namelist()}.items():
            content = archive.read(entry)
            odd = None if _PARTS.fullmatch(name) else name
            if name.endswith(".json") and not odd:
                tree = json.loads(content, object_hook=_without_source)
                odd, content = next(_oddities(tree), None), json.dumps(tree).encode()
            if odd:
                raise InputError(
                    f"{path} holds more than tensors and their operations ({odd[:80]!r}), and loading it "
                    "could run code; predict from the run instead"
                )
            if name == _EXAMPLE:  # torch would try again without `weights_only`
                torch.load(io.BytesIO(content), weights_only=True)
            checked.writestr(f"model/{name}", content)
    copy.seek(0)
    return copy


def _without_source(node: dict[str, Any]) -> dict[str, Any]:
    """Stack traces and the Python that checks an input's shape are not needed to run a program."""
    return node | {key: type(node[key])() for key in ("metadata", "guards_code") if key in node}


def _oddities(node: Any, key: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _oddities(name)
            yield from _oddities(value, name)
    elif isinstance(node, list):
        for value in node:
            yield from _oddities(value, key)
    elif key == "use_pickle" and node is not False:
        yield "a pickled object"
    elif isinstance(node, str) and not _TEXTS.get(key, _NAME).fullmatch(node):
        yield node
