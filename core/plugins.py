"""Load built-in parts and users' own through one door: `file.py:Name` or `module:Name`."""

import hashlib
import importlib.util
import sys
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from windflower.core.errors import RunError, UserError
from windflower.core.settings import suggest

_FILE_MODULE = "windflower_plugin_"

_user_files: set[str] = set()
_module_code: dict[str, bytes | None] = {}
_occasion = ""


def occasion() -> str:
    """Names the run or sweep in progress. What a plug-in made may be kept until this changes."""
    return _occasion


def start_afresh(joining: str | None = None) -> None:
    """Begin an occasion, or join another process's: the files that plug-ins read may be new."""
    global _occasion
    if joining != _occasion:
        _occasion = joining or uuid.uuid4().hex
        for name in [name for name in list(sys.modules) if name.startswith(_FILE_MODULE)]:
            del sys.modules[name]


def load(name: str, key: str, built_in: Mapping[str, str]) -> Any:
    """The object that the scenario's `key` names; `built_in` maps short names to references."""
    source, colon, attribute = built_in.get(name, name).rpartition(":")
    if not colon:
        raise UserError(
            f"{key}: unknown name '{name}'; {suggest(name, built_in)} "
            "(your own is written 'file.py:Name' or 'module:Name')"
        )
    module = importlib.import_module(source) if name in built_in else _user_module(source, key)
    if not hasattr(module, attribute):
        public = (each for each in vars(module) if not each.startswith("_"))
        raise UserError(f"{key}: {source} has no '{attribute}'; {suggest(attribute, public)}")
    return getattr(module, attribute)


def source_file(name: str) -> Path | None:
    """The file in a `file.py:Name` reference; None for any other name."""
    source = name.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def module_file(name: str, key: str) -> Path | None:
    """The file behind a `module:Name` reference, if it has one; None for any other name."""
    source = name.rpartition(":")[0]
    return _file_of(_user_module(source, key)) if source and not source_file(name) else None


@contextmanager
def blame_plugins() -> Iterator[None]:
    """Report an exception that passed through a user's plug-in at the plug-in's own line."""
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        if place := _place_in_plugin(error):
            raise UserError(f"{place}\n{type(error).__name__}: {error}") from error
        raise


def _place_in_plugin(error: Exception) -> str | None:
    if isinstance(error, SyntaxError) and error.filename in _user_files:
        return f"{error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in _user_files:
            return f"{frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}"
    return None


def _user_module(source: str, key: str) -> ModuleType:
    if source.endswith(".py"):
        return _run_file(Path(source), key)
    try:
        module = _import_current(source)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        inside = "importlib" not in frame.filename
        place = f" ({frame.filename}, line {frame.lineno})" if inside else ""
        raise UserError(f"{key}: cannot import '{source}': {error}{place}") from error
    _user_files.add(str(getattr(module, "__file__", source)))
    return module


def _import_current(source: str) -> ModuleType:
    """A notebook or a warm worker outlives edits, so a module saved in its time is run anew."""
    import psutil

    module = importlib.import_module(source)
    spec, file = module.__spec__, _file_of(module)
    if source == "__main__" or spec is None or file is None or file.suffix != ".py":
        return module
    code = file.read_bytes()
    saved_since = file.stat().st_mtime > psutil.Process().create_time()
    if code != _module_code.get(source, None if saved_since else code):
        # Not importlib.reload, which keeps deleted names and trusts bytecode of the same second.
        module = sys.modules[source] = importlib.util.module_from_spec(spec)
        _module_code[source] = None
        exec(compile(code, file, "exec"), vars(module))
    _module_code[source] = code
    return module


def _file_of(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file if file.is_file() else None


def _run_file(path: Path, key: str) -> ModuleType:
    try:
        code = path.read_bytes()
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror}") from None
    # Named by place and content, so that an edited file loads afresh and each knows its __file__.
    name = _FILE_MODULE + hashlib.sha256(bytes(path) + code).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        _user_files.add(str(path))
        try:
            with blame_plugins():
                exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
