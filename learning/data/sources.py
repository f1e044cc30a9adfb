"""Find the data that a scenario's key names."""

import hashlib
import random
import sys
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from windflower.core import plugins
from windflower.core.errors import UserError
from windflower.core.settings import suggest
from windflower.core.storage import data_folder
from windflower.learning.data.catalogue import CATALOGUE
from windflower.learning.data.own import from_plugin, read_path
from windflower.learning.data.parts import NoClassError, Parts
from windflower.learning.data.public import read_public
from windflower.learning.data.read_options import ReadOptions


@dataclass(frozen=True)
class DataSource:
    """A data set. Two are equal while what they name is unchanged, so they can key a cache."""

    name: str
    version: Hashable
    key: str = field(compare=False)
    options: ReadOptions
    occasion: str = ""
    """Nobody knows which files a plug-in reads, so its data lasts for one run or sweep."""

    def read(self) -> Parts:
        """Read all of it."""
        if self.name in CATALOGUE:
            return read_public(self.name, data_folder(), self.key)
        if callable(self.version):
            torch, source = sys.modules.get("torch"), f"{self.key}: {self.name}"
            # Every process must get the same `random_split` or shuffle.
            with plugins.blame_plugins(), seeded_python(0), ExitStack() as stack:
                if torch:
                    stack.enter_context(torch.random.fork_rng(devices=[]))
                    torch.default_generator.manual_seed(0)
                parts = from_plugin(self.version(), source, self.options.objective)
            return parts if torch or "torch" not in sys.modules else self.read()  # it came unseeded
        return read_path(Path(self.name), self.key, self.options)


def find(name: str, key: str, options: ReadOptions) -> DataSource:
    """The built-in data set, file, folder or plug-in called `name`."""
    if name in CATALOGUE:
        return DataSource(name, data_folder(), key, options)
    path = Path(name).expanduser().absolute()
    if name and path.exists():
        files = [path, *(file for file in path.glob("**/*") if file.exists())]
        stamps = ((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
        return DataSource(str(path), hash(frozenset(stamps)), key, options)
    if ":" in name and name.rpartition(":")[2].isidentifier():
        function = plugins.load(name, key, {})
        if not callable(function):
            raise UserError(f"{key}: {name} must be a function that returns the data")
        return DataSource(name, function, key, options, plugins.occasion())
    remedy = "check the path" if Path(name).suffix or "/" in name else suggest(name, CATALOGUE)
    raise UserError(f"{key}: '{name}' is no built-in data set, file or folder; {remedy}")


def plugin_fingerprint(name: str, key: str) -> str | None:
    """The SHA-256 of what a data plug-in returns; None for any other data set."""
    source = find(name, key, ReadOptions())
    if not callable(source.version):
        return None
    digest = hashlib.sha256()
    try:
        parts = source.read()
    except NoClassError:
        parts = replace(source, options=ReadOptions("regression")).read()
    for part in filter(None, parts):
        owners = [] if part.owners is None else [part.owners.astype(str)]
        for array in part.values, part.labels if part.targets is None else part.targets, *owners:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@contextmanager
def seeded_python(seed: int) -> Iterator[None]:
    """Borrow the global generators of Python and NumPy."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed >> 31)  # noqa: NPY002
        yield
