"""The worlds' sweeps, and a user's entry in them."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from windflower.core import plugins
from windflower.core.errors import UserError
from windflower.core.settings import suggest
from windflower.server.policies.base import Policy
from windflower.server.policies.registry import KINDS, key_of
from windflower.server.scenario.files import read_toml
from windflower.server.scenario.keys import Table, flatten
from windflower.server.scenario.layers import as_layer
from windflower.server.scenario.settings import POLICY_KEYS

HERE = Path(__file__).parent
WORLDS = ("phones", "solar", "mimo", "vehicles", "air")
OURS = "Ours"
_DECIDING = ("scheduler", "power", "allocation", "association", "aggregation", "method")
_OPEN = (*(f"{POLICY_KEYS[kind]}." for kind in _DECIDING), "compression.")
"""Besides the keys that every entry tunes."""
_PARTS = re.compile(r"(world\.([^.]+)\.)?(tune\.)?(.*)", re.DOTALL)

Source: TypeAlias = str | Path | Mapping[str, Any] | Policy | Callable[..., Any]


class World:
    def __init__(self, name: str) -> None:
        if name not in WORLDS:
            raise UserError(f"unknown world '{name}'; {suggest(name, WORLDS)}")
        self.name, self._file = name, HERE / "worlds" / f"{name}.toml"
        self._table = read_toml(self._file)
        self.preset: str = self._table["extends"]
        self.target: float = self._table["bench"]["target_accuracy"]
        self.budget_s: float = self._table["bench"]["budget_s"]
        self.cases: dict[str, Table] = self._table["sweep"]["cases"]
        self.tune: dict[str, list[Any]] = self._table["sweep"]["tune"]

    @property
    def title(self) -> str:
        words = self._file.read_text(encoding="utf-8").partition("\n")[0].partition(" for ")[2]
        return words[:1].upper() + words[1:]

    @cached_property
    def ablation(self) -> dict[str, Table]:
        changes = read_toml(HERE / "ablation.toml")
        own = changes["everywhere"] | changes.get(self.name, {})
        return {name: self.cases[OURS] | change for name, change in own.items()}

    def sweep(self, cases: Mapping[str, Table], seeds: int | None = None) -> Table:
        """A sweep of these cases, with the world's search for each real one.

        `seeds` stands in for both counts of seeds, the tuning's and the results'.
        """
        tuned = {
            name: {"tune": self.tune | case.get("tune", {})} | _untuned(case)
            for name, case in cases.items()
            if not case.get("ideal")
        }
        fewer = {"seeds": seeds, "tuning_seeds": seeds} if seeds else {}
        return self._definition({**cases, **tuned}, **fewer)

    def settled(self, chosen: Mapping[str, Table]) -> Table:
        """The same for some of its own cases, with the values that their tuning chose."""
        return self._definition({n: _untuned(self.cases[n]) | own for n, own in chosen.items()})

    def _definition(self, cases: Mapping[str, Table], **more: int) -> Table:
        return self._table | {"sweep": self._table["sweep"] | {"tune": {}, "cases": cases, **more}}


def _untuned(case: Table) -> Table:
    return {key: value for key, value in case.items() if key != "tune"}


class Candidate(NamedTuple):
    """A user's entry."""

    name: str
    keys: Table
    """Flat, with `tune.KEY` and `world.NAME.KEY` among them."""

    def case_in(self, world: World) -> Table:
        own = f"world.{world.name}."
        case = {key: v for key, v in self.keys.items() if not key.startswith("world.")}
        case |= {key.removeprefix(own): v for key, v in self.keys.items() if key.startswith(own)}
        for key in (key.removeprefix("tune.") for key in case):
            if not (key in world.tune or f"{key}.".startswith(_OPEN)):
                raise UserError(
                    f"{key}: the world and the learning are the same for all entries. An entry "
                    f"may set {', '.join(each.rstrip('.') for each in _OPEN)} and "
                    f"the keys that all of them tune: {', '.join(world.tune)}"
                )
        chooses = any(key.removeprefix("tune.").startswith("policy.scheduler") for key in case)
        return case if chooses else {"policy.scheduler": "random"} | case


def read_candidate(source: Source) -> Candidate:
    """From a case's file, its keys, or one policy."""
    folder = Path()
    if isinstance(source, Mapping):
        name, table = "Yours", dict(source)
    elif not isinstance(source, str | Path):
        name = getattr(source, "__name__", type(source).__name__)
        table = {key_of(source): source}
    elif (path := Path(source).expanduser()).suffix == ".toml":
        name, table, folder = path.stem, read_toml(path), path.parent
    elif path.suffix == ".py":
        raise UserError(f"{source}: name the policy too, as in {source}:Name")
    else:
        with plugins.blame_plugins():
            found = plugins.load(str(source), "bench", KINDS["scheduler"].built_in)
        name, table = path.name, {key_of(found): str(source)}
    name, keys = str(table.pop("name", name)), Table()
    for whole, value in flatten(table):
        prefix, world, tuned, key = _PARTS.findall(whole)[0]
        if world:
            World(world)
        if tuned and isinstance(value, list):
            keys[whole] = [_with_files(key, each, folder) for each in value]
        else:
            keys |= {prefix + tuned + k: v for k, v in as_layer({key: value}, folder).items()}
    return Candidate(name, keys)


def _with_files(key: str, value: Any, folder: Path) -> Any:
    """The value with its files found from `folder`."""
    layer = as_layer({key: value}, folder)
    parts = {whole.removeprefix(f"{key}."): each for whole, each in layer.items()}
    return parts if len(parts) > 1 else next(iter(parts.values()))
