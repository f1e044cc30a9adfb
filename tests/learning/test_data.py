import gzip
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from windflower.core.errors import UserError
from windflower.learning.data.catalogue import CATALOGUE, BuiltInData
from windflower.learning.data.prepare import prepare
from windflower.learning.settings import TaskSettings
from windflower.learning.splits import sample_counts, share_out
from windflower.learning.task import Task

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 8, 9, 3), dtype=np.uint8)
LABELS = np.arange(20) % 2


def read(dataset, **keys):
    return prepare(TaskSettings(dataset=str(dataset), **keys))


def everything(examples):
    return examples.features(np.arange(len(examples.labels))).reshape(-1, *examples.shape)


def test_the_built_in_sample_is_as_catalogued():
    data = read("mnist-5k", pixels="unit")
    assert tuple(np.bincount(data.train.labels)) == CATALOGUE["mnist-5k"].class_sizes
    assert np.bincount(data.test.labels).tolist() == [100] * 10
    assert data.train.rows.dtype == np.uint8
    assert everything(data.train).mean() == pytest.approx(0.13066, abs=0.002)  # MNIST's own
    assert not set(map(bytes, data.train.rows)) & set(map(bytes, data.test.rows))


@pytest.mark.parametrize("pixels", ["raw", "unit", "centred", "standard"])
def test_scaling_uses_the_training_set_alone(tmp_path, pixels):
    train, test = IMAGES[:14], IMAGES[14:]
    np.savez(
        tmp_path / "d.npz", X_train=train, y_train=LABELS[:14], X_test=test, y_test=LABELS[14:]
    )
    expected = {
        "raw": test,
        "unit": test / 255,
        "centred": (test - train.mean(axis=0)) / 255,
        "standard": (test - train.mean(axis=(0, 1, 2))) / train.std(axis=(0, 1, 2)),
    }[pixels]
    scaled = everything(read(tmp_path / "d.npz", pixels=pixels).test)
    np.testing.assert_allclose(scaled, expected.transpose(0, 3, 1, 2), atol=1e-5)


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None] * 1.0, np.eye(2)[LABELS]])
def test_a_fifth_of_each_class_is_held_out(tmp_path, labels):
    np.savez(tmp_path / "d.npz", images=np.arange(20) + 0.5, labels=labels)
    train, test, classes, *_ = read(tmp_path / "d.npz", pixels="unit")
    assert (classes, np.bincount(test.labels).tolist()) == (("0", "1"), [2, 2])
    assert sorted([*everything(train).flat, *everything(test).flat]) == list(np.arange(20) + 0.5)
    assert (train.rows[:, 0] // 1 % 2 == train.labels).all()


def test_an_edited_file_is_read_again(tmp_path):
    for count in (10, 20):
        np.savez(tmp_path / "d.npz", x=IMAGES[:count], y=LABELS[:count])
        assert len(read(tmp_path / "d.npz").train.labels) == 0.8 * count


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("a,b,label\n0.5,2,cat\n1.5,-4,dog\n", {}),
        ("\ufeffId;Class;a;b\r\n1;cat;0,5;2\r\n2; dog ;1,5;-4\r\n\r\n", {}),
        ("kind\ta\tb\ncat\t0.5\t2\ndog\t1.5\t-4\n", {"label_column": "Kind"}),
        ("0.5,2,cat\n1.5,-4,dog\n", {"label_column": 3}),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, keys):
    (path := tmp_path / "d.csv").write_bytes(text.encode())
    train, _, classes, *_ = read(path, test_dataset=str(path), pixels="raw", **keys)
    assert (classes, train.labels.tolist()) == (("cat", "dog"), [0, 1])
    assert train.rows.tolist() == [[0.5, 2], [1.5, -4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,0\n2,1\n", "task.label_column"),
        ("a,b,y\n" + "1,2,0\n2,inf,1\n" * 5, "line 3.*'b' is infinite"),
        ("a,y\n1,\n2,NA\n", "column 'y' is empty"),
        ("a,y\n1,0.5\n2,1\n", "0.5 is no class"),
        ("a,y\n1,1\n2,1\n", "two or more"),
        ("a,y\n1,cat\n2,Cat\n3,dog\n", "'Cat' and 'cat'"),
    ],
)
def test_faulty_tables(tmp_path, text, message):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "d.csv")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": IMAGES}, "found a"),
        ({"x": IMAGES, "y": LABELS[:5]}, "20 samples, but labels"),
        ({"x": np.full(20, np.nan), "y": LABELS}, "NaN"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "cannot be read"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, "label '2'"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES[:, :7], "y_test": LABELS}, "make them match"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES / 255, "y_test": LABELS}, "one scale"),
    ],
)
def test_faulty_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "d.npz")


def test_columns_are_matched_by_name(tmp_path):
    first, second, third = (tmp_path / f"{name}.csv" for name in "abc")
    first.write_text("p10,p2,y\n0.5,2,0\n1.5,3,1\n")
    second.write_text("y,P2,p10\n0,2,0.5\n1,3,1.5\n")
    third.write_text("y,p2,p11\n0,2,0.5\n1,3,1.5\n")
    train, test, *_ = read(first, test_dataset=str(second), pixels="raw")
    assert train.rows.tolist() == test.rows.tolist() == [[0.5, 2], [1.5, 3]]
    local = TaskSettings(split="local", test_dataset=str(second), pixels="raw")
    for side in (prepare(local), prepare(local, own_files=str(first))):
        assert side.train.rows.tolist() == [[2, 0.5], [3, 1.5]]
    with pytest.raises(UserError, match="no column 'p10'"):
        read(first, test_dataset=str(third))


def test_image_folders(tmp_path):
    for role, label, name, image in [
        ("train", "10", "a.PNG", Image.fromarray(IMAGES[0]).convert("RGBA")),
        ("train", "9", "b.bmp", Image.fromarray(IMAGES[1, ..., 0])),
        ("train", ".ipynb_checkpoints", "c.png", Image.new("L", (2, 2))),
        ("Val", "9", "d.png", Image.fromarray(IMAGES[2])),
    ]:
        (tmp_path / role / label).mkdir(parents=True)
        image.save(tmp_path / role / label / name)
    (tmp_path / "train/9/Thumbs.db").write_text("")
    (tmp_path / "train/9/._b.bmp").write_text("")
    train, test, classes, *_ = read(tmp_path, pixels="raw")
    assert (classes, train.labels.tolist(), test.labels.tolist()) == (("9", "10"), [1, 0], [0])
    assert np.array_equal(everything(train)[0], IMAGES[0].transpose(2, 0, 1))
    assert (everything(train)[1] == IMAGES[1, ..., 0]).all()
    Image.new("L", (5, 4)).save(tmp_path / "train/9/odd.png")
    with pytest.raises(UserError, match=r"odd\.png is 5 x 4.*task\.image_size = \[8, 9\]"):
        read(tmp_path)


def test_images_are_resized_on_request(tmp_path):
    for index in range(10):
        (folder := tmp_path / ["dark", "light"][index % 2]).mkdir(exist_ok=True)
        image = Image.new("L", (8 + 4 * index, 20 - index), 40 + 100 * (index % 2))
        image.paste(255, (0, 0, image.width // 2, image.height))
        image.save(folder / f"{index}.png")
    train = read(tmp_path, image_size=[3, 4], pixels="raw").train
    assert train.shape == (1, 3, 4)
    assert (everything(train)[..., 0] == 255).all()
    assert (everything(train)[:, 0, :, 3] == 40 + 100 * train.labels[:, None]).all()


@pytest.mark.parametrize("keys", [{"image_size": [4, 4]}, {"ignore_columns": [1]}])
def test_a_key_for_another_kind_of_data_is_refused(keys):
    with pytest.raises(UserError, match=f"task.{next(iter(keys))}: mnist-5k is not a"):
        read("mnist-5k", **keys)


def test_an_array_that_is_not_used_is_named(tmp_path):
    np.savez(tmp_path / "d.npz", x=IMAGES, y=LABELS, owner=np.arange(20) // 5, gain=[1])
    other, owners = read(tmp_path / "d.npz").notes
    assert "not used: gain." in other
    assert 'task.split = "by-owner" and network.devices = 4' in owners
    assert read("mnist-5k").notes == ()


@pytest.mark.parametrize("kind", ["npz", "csv"])
def test_each_owner_s_samples_go_to_one_device(tmp_path, kind):
    owners = np.random.default_rng(0).choice([2, 10, 31], 90)
    names, labels, path = (
        np.char.add("phone ", owners.astype(str)),
        np.arange(90) % 3,
        tmp_path / f"d.{kind}",
    )
    keys = {"dataset": str(path), "split": "by-owner", "pixels": "raw", "classes": [0, 2]}
    if kind == "npz":
        np.savez(path, x=owners, y=labels, owner=names)
    else:
        path.write_text("v,who,label\n" + "\n".join(map("{},{},{}".format, owners, names, labels)))
        with pytest.raises(UserError, match=r"names none; set task\.owner_column"):
            sample_counts(TaskSettings(**keys), 3, 0)
        keys["owner_column"] = "who"
    task = TaskSettings(**keys)
    train, counts = prepare(task).train, sample_counts(task, 3, 0)
    held = np.split(train.rows[share_out(task, train.labels, counts, 0)], np.cumsum(counts)[:-1])
    assert [np.unique(each).tolist() for each in held] == [[2], [10], [31]]
    assert counts.sum() == 48
    capped = sample_counts(TaskSettings(**keys, samples_per_device=[1, 99, 2]), 3, 0)
    assert capped.tolist() == [1, counts[1], 2]
    with pytest.raises(UserError, match=r"set network\.devices = 3"):
        sample_counts(task, 10, 0)


def test_a_label_is_one_class_in_both_unicode_forms(tmp_path):
    np.savez(tmp_path / "d.npz", x=IMAGES, y=["caf\u00e9", "tea", "cafe\u0301", "tea"] * 5)
    for keys in ({}, {"classes": ["cafe\u0301", "tea"]}):
        data = read(tmp_path / "d.npz", **keys)
        assert (data.classes, len(data.train.labels)) == (("caf\u00e9", "tea"), 16)


@pytest.mark.parametrize(
    ("result", "trained"),
    [
        ("x, y", 16),
        ("(x, y), (x[:4], y[:4])", 20),
        ("TensorDataset(x, y)", 16),
        ("TensorDataset(x, y), TensorDataset(x, y)", 20),
        ("{'x': x.tolist(), 'y': y}", 16),
    ],
)
def test_data_plug_ins(tmp_path, result, trained):
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom torch.utils.data import TensorDataset\n"
        "x, y = torch.arange(60.0).view(20, 3) - 0.5, torch.arange(20) % 2\n"
        f"def load():\n    return {result}\n"
    )
    train = read(f"{tmp_path / 'mine.py'}:load").train
    assert train.rows.shape == (trained, 3)
    assert ((train.rows[:, 0] + 0.5) / 3 % 2 == train.labels).all()


def test_a_plug_in_that_imports_torch_late_is_seeded_too(tmp_path):
    (tmp_path / "late.py").write_text(
        "def load():\n    import torch\n    return torch.randn(20, 3), torch.arange(20) % 2\n"
    )
    code = (
        "from windflower.learning.data.sources import plugin_fingerprint as of;"
        "assert of('late.py:load', 'key') == of('late.py:load', 'key')"
    )
    subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, check=True)


def test_a_device_on_its_own_files_agrees_with_the_server(tmp_path, make, train):
    np.savez(tmp_path / "test.npz", x=IMAGES, y=np.array(["cat", "dog"])[LABELS])
    np.savez(tmp_path / "dogs.npz", x=IMAGES[:3], y=["dog"] * 3)
    keys = {"split": "local", "test_dataset": str(tmp_path / "test.npz"), "pixels": "unit"}
    server = make(classes=["cat", "dog"], learning_rate=1.0, **keys)
    device = Task.on_own_files(server.settings, tmp_path / "dogs.npz", device=2, seed=0)
    assert device.samples[2] == 3
    # From zero, one hinge step on the second class alone is its mean image.
    learnt = server.named(train(device, devices=[2])[0][0])["dense1.weight"]
    np.testing.assert_allclose(learnt[0], IMAGES[:3].mean(0).transpose(2, 0, 1).ravel() / 255, 1e-5)
    with pytest.raises(UserError, match="real devices"):
        train(server)
    with pytest.raises(UserError, match=r"label 'cat'.*task\.classes"):
        make(**keys)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("WINDFLOWER_DATA", str(tmp_path))
    return tmp_path


def write_idx(folder, suffix="", pack=bytes):
    folder.mkdir(parents=True)
    images = np.arange(10, dtype=np.uint8).repeat(784)
    for role in ("train", "t10k"):
        content = struct.pack(">4i", 2051, 10, 28, 28) + images.tobytes()
        (folder / f"{role}-images-idx3-ubyte{suffix}").write_bytes(pack(content))
        content = struct.pack(">2i", 2049, 10) + bytes(range(10))
        (folder / f"{role}-labels-idx1-ubyte{suffix}").write_bytes(pack(content))


def test_download_on_first_use_or_a_remedy(home, monkeypatch):
    def offline(root, download):
        raise RuntimeError("no route")

    monkeypatch.setitem(CATALOGUE, "mnist", BuiltInData((1, 28, 28), range(10), (1,) * 10))
    monkeypatch.setattr("torchvision.datasets.MNIST", offline)
    with pytest.raises(UserError, match=r"MNIST.raw and could not be downloaded.*WINDFLOWER_DATA"):
        read("mnist")
    monkeypatch.setattr(
        "torchvision.datasets.MNIST", lambda root, download: write_idx(Path(root, "MNIST/raw"))
    )
    assert read("mnist").test.rows[:, 0].tolist() == list(range(10))
    assert [each.name for each in home.iterdir()] == ["MNIST"]


def test_another_data_set_in_its_place_is_refused(home):
    write_idx(home / "FashionMNIST/raw", ".gz", gzip.compress)
    with pytest.raises(UserError, match=r"not its labels.*delete that folder"):
        read("fashion-mnist")


def test_a_cifar_file_can_build_only_arrays(home):
    (folder := home / "cifar-10-batches-py").mkdir()
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        (folder / name).write_bytes(pickle.dumps({"data": Path("elsewhere")}))
    with pytest.raises(UserError, match="it asks for pathlib"):
        read("cifar10")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reader"),
    [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST"), ("cifar10", "CIFAR10")],
)
def test_the_full_sets_read_as_torchvision_reads_them(name, reader):
    import torchvision

    from windflower.core.storage import data_folder

    for train in (True, False):
        try:
            theirs = getattr(torchvision.datasets, reader)(data_folder(), train=train)
        except RuntimeError:
            pytest.skip(f"{name} is not under WINDFLOWER_DATA")
        ours = read(name, pixels="raw")[0 if train else 1]
        images = np.asarray(theirs.data)
        images = images.transpose(0, 3, 1, 2) if images.ndim == 4 else images
        assert np.array_equal(ours.rows, images.reshape(len(images), -1))
        assert np.array_equal(ours.labels, theirs.targets)


@pytest.mark.parametrize("name", ["d.npz", "d.csv", "codes.csv", "photos"])
def test_data_that_cannot_fit_is_refused_with_an_estimate(tmp_path, monkeypatch, name):
    monkeypatch.setattr("windflower.core.memory.free_bytes", lambda: 2**26)
    path = tmp_path / name
    if name == "d.npz":
        np.savez_compressed(path, x=np.zeros((30, 10**6), np.uint8), y=np.arange(30) % 2)
    elif name == "photos":
        for label in "ab":
            (path / label).mkdir(parents=True)
            Image.new("L", (4000, 3000)).save(path / label / "1.png")
    else:
        rows = "".join(f"c{n},{n % 2}\n" for n in range(100))
        path.write_text("code,label\n" + rows * (20_000 if name == "d.csv" else 500))
    with pytest.raises(UserError, match=rf"task\.dataset: .*{name} needs about 0\.1 GB"):
        read(path)
