"""How the learning task travels from the server to a device that does not share its disk."""

import hashlib
import sys
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord
from platformdirs import user_cache_path

from windflower.client.contract import WEIGHTS_FILE, Job
from windflower.core.errors import UserError
from windflower.core.plugins import source_file
from windflower.core.storage import data_folder, write_atomically
from windflower.learning.data.prepare import prepare
from windflower.learning.settings import TaskSettings
from windflower.learning.task import Task


def plugin_files(settings: TaskSettings) -> dict[str, tuple[str, Path]]:
    """Each key that names a plug-in file, with that file's path in a bundle and on this disk.

    Bundles name them by content, since Flower drops some names, such as test_*.py.
    """
    return {
        key: (f"plugins/{hashlib.sha256(file.read_bytes()).hexdigest()[:16]}.py", file)
        for key in ("model", "dataset", "split")
        if (file := source_file(getattr(settings, key))) and file.is_file()
    }


def describe_job(settings: TaskSettings, devices: int, seed: int) -> Job:
    plugins = [part for key, (path, _) in plugin_files(settings).items() for part in (key, path)]
    return Job(
        task=settings.model_dump_json(),
        plugins=plugins,
        weights_sha256=_sha256(settings.initial_weights) if settings.initial_weights else None,
        devices=devices,
        seed=seed,
    )


def weights_file(job: Job) -> ArrayRecord:
    """`task.initial_weights` for a message. Flower's bundles take only text, and only 10 MB."""
    file = TaskSettings.model_validate_json(job.task).initial_weights
    return ArrayRecord({WEIGHTS_FILE: Array(np.fromfile(str(file), np.uint8))})


def keep_weights_file(job: Job, record: ArrayRecord) -> None:
    """Store what `weights_file` made, for this run and later ones."""
    content, path = record[WEIGHTS_FILE].numpy().tobytes(), _kept_weights(job)
    if hashlib.sha256(content).hexdigest() != job.weights_sha256:
        raise UserError("task.initial_weights has changed since the run began; put it back")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise UserError(f"task.initial_weights: cannot write {path}: {error.strerror}") from None


def labels_crc(settings: TaskSettings) -> int:
    """Tells two copies of a shared data set apart, whatever machines read them."""
    return zlib.crc32(prepare(settings).train.labels.astype("<i8").tobytes())


def task_on_device(job: Job, device: int, own_files: str | None) -> Task:
    """The job's task, which stays in memory for as long as the process serves that job."""
    settings = _settings_here(job)
    if settings.split != "local":
        return _task(settings.model_dump_json(), job.devices, job.seed, None)
    if own_files is None:
        raise UserError("task.split is 'local', but this device was started without its own data")
    return _task(settings.model_dump_json(), device, job.seed, own_files)


def in_servers_terms(text: str, job: Job) -> str:
    """Name the user's own files in a message, in place of their copies in the bundle."""
    settings = TaskSettings.model_validate_json(job.task)
    for key, copy in _bundled(job).items():
        text = text.replace(str(copy), str(source_file(getattr(settings, key))))
    return text


@lru_cache(maxsize=1)
def _task(table: str, number: int, seed: int, own_files: str | None) -> Task:
    """`number` is the size of the fleet, or with `own_files` the device's own number."""
    settings = TaskSettings.model_validate_json(table)
    if own_files is None:
        return Task(settings, number, seed, threads=1, deployed=True)
    return Task.on_own_files(settings, own_files, number, seed)


def _settings_here(job: Job) -> TaskSettings:
    settings = TaskSettings.model_validate_json(job.task)
    here = {
        key: f"{copy}:{getattr(settings, key).rpartition(':')[2]}"
        for key, copy in _bundled(job).items()
    }
    if (file := settings.initial_weights) and job.weights_sha256:
        here["initial_weights"] = _same_file(file, job.weights_sha256) or str(_kept_weights(job))
    path = Path(settings.dataset)
    shared_file = settings.split != "local" and path.is_absolute()
    if shared_file and not source_file(settings.dataset) and not path.exists():
        here["dataset"] = str(data_folder() / path.name)
    # A device tests nothing. Naming any test set keeps all the training samples for training.
    test_dataset = settings.test_dataset and here.get("dataset", settings.dataset)
    return settings.model_copy(update=here | {"test_dataset": test_dataset, "test_samples": None})


def _kept_weights(job: Job) -> Path:
    suffix = Path(str(TaskSettings.model_validate_json(job.task).initial_weights)).suffix
    return user_cache_path("windflower") / "weights" / f"{job.weights_sha256}{suffix}"


@lru_cache(maxsize=1)
def _same_file(file: str, sha256: str) -> str | None:
    """A simulated device has the server's disk. A real one may have another file at that path."""
    return file if _sha256(file) == sha256 else None


def _sha256(file: str) -> str | None:
    """None if it cannot be read. Whoever needs the file says why."""
    with suppress(OSError), Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
    return None


def _bundled(job: Job) -> dict[str, Path]:
    """Flower unpacks a bundle into a folder on `sys.path`."""
    return {
        key: copy
        for key, path in zip(job.plugins[::2], job.plugins[1::2], strict=True)
        for folder in sys.path
        if (copy := Path(folder, path)).is_file()
    }
