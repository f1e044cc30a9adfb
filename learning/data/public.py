"""The built-in data sets. Importing torchvision takes seconds, so it only downloads them."""

import gzip
import pickle
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from windflower.core.errors import UserError
from windflower.learning.data.catalogue import CATALOGUE
from windflower.learning.data.parts import Part, Parts, named_parts, part


def _idx_files(*roles: str) -> list[str]:
    return [f"{role}-{kind}-ubyte" for role in roles for kind in ("images-idx3", "labels-idx1")]


_CIFAR_FILES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
# torchvision's class, its folder, and the files in that folder.
_LAYOUTS = {
    "mnist": ("MNIST", "MNIST/raw", _idx_files("train", "t10k")),
    "fashion-mnist": ("FashionMNIST", "FashionMNIST/raw", _idx_files("train", "t10k")),
    "cifar10": ("CIFAR10", "cifar-10-batches-py", _CIFAR_FILES),
    "cifar100": ("CIFAR100", "cifar-100-python", ["train", "test"]),
} | {
    name: ("EMNIST", "EMNIST/raw", _idx_files(f"{name}-train", f"{name}-test"))
    for name in CATALOGUE
    if name.startswith("emnist-")
}


def read_public(name: str, root: Path, key: str) -> Parts:
    """A data set of the catalogue from under `root`, downloaded first if it is not there."""
    if name == "mnist-5k":
        with np.load(Path(__file__).with_name("mnist-5k.npz")) as arrays:
            return named_parts(arrays, name)
    _, folder, names = _LAYOUTS[name]
    files = [root / folder / each for each in names]
    if not all(file.exists() or file.with_suffix(".gz").exists() for file in files):
        _download(name, root, key)
    try:
        train, test = _cifar(files) if name.startswith("cifar") else _idx(files)
        entry, (labels, sizes) = CATALOGUE[name], np.unique(train.labels, return_counts=True)
        if list(labels) != list(entry.labels) or entry.class_sizes not in (None, tuple(sizes)):
            raise ValueError("these are not its labels")
    except (OSError, EOFError, KeyError, ValueError, UserError, pickle.UnpicklingError) as error:
        raise UserError(
            f"{key}: cannot read {name} in {root / folder} ({error}); "
            "delete that folder to download it again"
        ) from None
    return train, test


def _download(name: str, root: Path, key: str) -> None:
    import torchvision

    reader, folder, names = _LAYOUTS[name]
    try:
        (root / folder).mkdir(parents=True, exist_ok=True)
        # Moved in when whole: a parallel run must never meet half a file.
        with tempfile.TemporaryDirectory(dir=root, prefix=".downloading-") as scratch:
            split = [name.removeprefix("emnist-")] if reader == "EMNIST" else []
            getattr(torchvision.datasets, reader)(scratch, *split, download=True)
            for file in Path(scratch, folder).iterdir():
                file.replace(root / folder / file.name)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"{key}: {name} is not in {root / folder} and could not be downloaded "
            f"({' '.join(str(error).split())}). Copy {', '.join(names)} there, point "
            "WINDFLOWER_DATA at a torchvision folder that has them, or use 'mnist-5k', "
            "which is built in"
        ) from None


def _idx(files: list[Path]) -> tuple[Part, Part]:
    def content(file: Path, header_bytes: int) -> NDArray[np.uint8]:
        packed = file.with_suffix(".gz")
        raw = file.read_bytes() if file.exists() else gzip.decompress(packed.read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header_bytes)

    train, test = (
        part(content(images, 16).reshape(-1, 28, 28), content(labels, 8), images.name)
        for images, labels in (files[:2], files[2:])
    )
    return train, test


def _cifar(files: list[Path]) -> tuple[Part, Part]:
    def joined(group: list[Path]) -> Part:
        batches = []
        for file in group:
            with file.open("rb") as opened:
                batches.append(_ArrayUnpickler(opened, encoding="latin1").load())
        keys = "data", "labels" if "labels" in batches[0] else "fine_labels"
        images, labels = (np.concatenate([batch[key] for batch in batches]) for key in keys)
        return part(images.reshape(-1, 3, 32, 32), labels, group[0].name)

    return joined(files[:-1]), joined(files[-1:])


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR is published as pickles. This builds arrays from them and can run nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        builders: Any = np.empty(0).__reduce__()[0], np.ndarray, np.dtype
        allowed = {each.__name__: each for each in builders}
        if name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[name]
