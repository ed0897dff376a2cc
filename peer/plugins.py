"""Users' own code, named as `file.py:function` or `file.py:Class`."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from protocol.config.plugin import plugin_of
from protocol.errors import InputError


def load_function(text: str) -> Callable[..., Any]:
    """The function (or class) that `file.py:function` names."""
    file, name = plugin_of(text) or (text, "")
    if not name.isidentifier():
        raise InputError(f"{text}: name a function or class, as in file.py:name")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{text}: there is no file {path}")
    with blamed_on(text):
        module = _run(path)
    if not hasattr(module, name):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(f"{file} has no function or class {name!r}; it defines {', '.join(own) or 'none'}")
    function = getattr(module, name)
    if not callable(function):
        raise InputError(f"{text} is a {type(function).__name__}, not a function")
    return function


def load_class[T](text: str, base: type[T]) -> type[T]:
    found = load_function(text)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{text} must be a class that derives from peer.api.{base.__name__}")
    return found


def call_function(text: str, *arguments: Any) -> Any:
    """Call `file.py:function`. Whatever it raises becomes an `InputError`."""
    function = load_function(text)
    with blamed_on(text):
        return function(*arguments)


@contextmanager
def blamed_on(*texts: str) -> Iterator[None]:
    """Report a failure inside as the fault of one of these plug-ins, with the line of its file."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if not any(map(plugin_of, texts)):
            raise
        culprit = place_of(error, texts) or f"{next(filter(plugin_of, texts))} failed"
        raise InputError(f"{culprit}: {type(error).__name__}: {error}") from error


def place_of(error: BaseException, texts: Iterable[str]) -> str | None:
    """Which of the plug-ins the error came through last, and at which line."""
    files = {
        str(Path(named.file).expanduser().resolve()): text for text in texts if (named := plugin_of(text))
    }
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((str(error.filename), error.lineno))
    return next(
        (f"{files[file]} failed at line {line}" for file, line in frames[::-1] if file in files), None
    )


def _run(path: Path) -> ModuleType:
    """Run the file once for each content it has, under a name that cannot hide another module."""
    code = path.read_bytes()
    name = "remnant_plugin_" + hashlib.sha256(bytes(path) + code).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    # Last on the path: the file may import its neighbours, but they shadow nothing that is installed.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    importlib.invalidate_caches()
    try:
        exec(compile(code, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
