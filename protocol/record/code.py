"""The files of a user's plug-in: the one that is named, and the helpers that it imports, at any depth.

They are found by reading, not by running, so the launcher may look too, and imports inside functions count.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from protocol.errors import InputError

# A plug-in's folder is last on the import path, so no file in it can stand for one of these.
_INSTALLED = {*sys.stdlib_module_names, "condense", "launcher", "peer", "protocol"}
_IMPORTERS = ("import_module", "__import__")
_PATH_EDITS = ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")


def helpers_of(file: Path) -> dict[str, Path]:
    """Each helper, by its path from the plug-in's folder, in the order of those paths."""
    file = file.expanduser().resolve()
    roots, files, seen = [file.parent], [file], 0
    while seen < (seen := len(roots) + len(files)):  # a later file may put another folder on the path
        for importer in files:  # which grows meanwhile
            nodes = _nodes(importer)
            roots += [root for root in dict.fromkeys(_added_roots(importer, nodes)) if root not in roots]
            files += [new for new in dict.fromkeys(_imported(importer, nodes, roots)) if new not in files]
    return dict(sorted((os.path.relpath(helper, file.parent), helper) for helper in files[1:]))


def check_apart(files: Iterable[Path]) -> None:
    """Plug-ins that run in one process share its modules, so the second would get the first one's helper."""
    first: dict[str, Path] = {}
    for name, helper in (pair for file in files for pair in helpers_of(file).items()):
        if first.setdefault(name, helper).read_bytes() != helper.read_bytes():
            raise InputError(f"{first[name]} and {helper} differ, but are imported by one name; rename one")


def _nodes(file: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(file.read_bytes())))
    except OSError, SyntaxError, ValueError:  # whoever runs the file reports this, with its line
        return []


def _strings(node: ast.AST) -> list[str]:
    """Those written out below a node, from left to right."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    return [text for child in ast.iter_child_nodes(node) for text in _strings(child)]


def _added_roots(file: Path, nodes: list[ast.AST]) -> Iterator[Path]:
    """The folders that a file may mean where it edits `sys.path`, as with `Path(__file__).parent / "lib"`."""
    values = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _PATH_EDITS:
            named = [values.get(name.id, name) for name in ast.walk(node) if isinstance(name, ast.Name)]
            parts = [text for source in (*named, node) for text in _strings(source)]
            folders = (base.joinpath(*parts) for base in file.parents[:3])
            yield from (folder.resolve() for folder in folders if os.path.isdir(folder))


def _imported(file: Path, nodes: list[ast.AST], roots: list[Path]) -> Iterator[Path]:
    for name in (name for node in nodes for name in _module_names(node)):
        level, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")
        if not level and parts[0] in _INSTALLED:
            continue
        for folder in file.parents[level - 1 : level] if level else roots:
            for part in parts:
                if part == "*":  # a package's `__all__` may name any of its modules
                    yield from sorted(folder.glob("*.py"))
                elif part.isidentifier():
                    yield from filter(os.path.isfile, (folder / part / "__init__.py", folder / f"{part}.py"))
                folder /= part


def _module_names(node: ast.AST) -> list[str]:
    """The dotted names that a node may import. A relative one begins with its dots."""
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return ["." * level + ".".join(filter(None, (module, alias.name))) for alias in names]
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[first, *_]):
            if called in _IMPORTERS and (strings := _strings(first)):
                return [strings[0] + "*" * strings[0].endswith(".")]  # as in f"models.{name}"
    return []
