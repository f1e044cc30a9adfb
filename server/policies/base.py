"""What all policies share, and the kinds that use the radio. The emulator has the last word."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from windflower.core.arrays import Floats, Ints, Weights
from windflower.core.errors import UserError
from windflower.core.memory import require_memory
from windflower.core.settings import Settings
from windflower.radio.access.base import Resources
from windflower.server.policies.setup import Setup
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import POLICY_KEYS, Scenario

MAX_REMEMBERED_VALUES = 2**30
_WORKING_MODELS, _WORKING_BYTES = 16, 5e8  # what training, compression and averaging add
NOBODY: Ints = np.empty(0, dtype=np.int64)

State: TypeAlias = dict[str, Any]
"""All that a policy remembers: arrays, numbers, text, lists and more states. It is checkpointed."""


class Policy(Settings):
    """Fields are the policy's options in the scenario. It is frozen: what changes goes in state."""

    oracle: ClassVar[bool] = False
    """An oracle may read the future from `setup.world`, and its runs are labelled so."""
    recorded: ClassVar[tuple[str, ...]] = ()
    """Keys of the state whose numbers become columns of rounds.csv."""

    def check_fit(self, scenario: Scenario) -> None:
        """Raise `UserError` if this policy cannot work in this scenario."""

    def prepare(self, scenario: Scenario) -> Self:
        """Fill in options that take work to find, before the scenario is stored with the run."""
        return self

    def start(self, setup: Setup) -> State:
        """The state before the first round."""
        return {}


class Selection(NamedTuple):
    """A schedule that says more than who takes part."""

    devices: ArrayLike
    work: Ints | None = None
    """Sample passes for every device of the fleet, `[devices]`; its CPU frequency follows."""
    chance: Floats | None = None
    """For a random schedule, the chance that each device of the fleet had of being asked."""
    resources: Resources | None = None
    """In place of the scenario's allocation. Its arrays follow `devices`."""


class Scheduler(Policy):
    """Chooses who takes part in a round: `policy.scheduler`.

    Examples:
        >>> class Fullest(windflower.Scheduler):
        ...     def select(self, view, state):
        ...         return view.best(view.battery_j)
        >>> windflower.check_policy(Fullest, "usem-svm")
    """

    fits_work: ClassVar[bool] = False
    """Whether `select` applies `least_work` itself; otherwise the round does."""

    least_work: Annotated[float, Field(gt=0, le=1)] = 1
    """A device short of energy or time trains on less, down to this share of its work."""

    def select(self, view: RoundView, state: State) -> ArrayLike | Selection:
        """The devices to ask: their numbers, most wanted first, or a mask over the fleet."""
        raise NotImplementedError


class Allocation(Policy):
    """Gives the chosen devices their bands, blocks, CPUs or bits: `policy.allocation`."""

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Resources:
        """What each of `devices` gets. It may be asked many times a round."""
        raise NotImplementedError


class PowerControl(Policy):
    """Sets the transmit power of the chosen devices: `policy.power`."""

    separable: ClassVar[bool] = False
    """Whether, with no interference, a device's power does not depend on who else is chosen."""

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Floats | Resources:
        """Watts for each of `devices`; 0 keeps one silent. It may be asked many times a round."""
        raise NotImplementedError


class Association(Policy):
    """Gives each device its station: `policy.association`."""

    def associate(self, setup: Setup) -> ArrayLike:
        """Each device's station."""
        raise NotImplementedError

    def reassociate(self, view: RoundView, state: State) -> ArrayLike:
        """If defined, each device's station for this round. `view` shows where it would be else."""
        raise NotImplementedError


class Uploads(NamedTuple):
    """Some of the uploads that arrived in a round. Keep no reference to `change`: copy it."""

    devices: Ints
    change: Weights
    """Local weights minus global ones, as the station decodes them: `[uploads, parameters]`."""
    samples: Ints
    """The size of each one's data set."""
    per: Floats
    """The chance, as the station judged it, that each upload had of being lost."""
    chance: Floats | None = None
    """The chance that each had of being asked, if the scheduler gave one."""
    steps: Ints | None = None
    """The local steps that each has made. A Flower app's own devices do not tell."""
    reach: Floats | None = None
    """How far a steady gradient of 1 would have moved each in those steps."""
    loss: Floats | None = None
    """The mean of each one's training."""
    staleness: Ints | None = None
    """In buffered rounds, the server's steps since each download. `change` is discounted by it."""


class Aggregation(Policy):
    """Combines the uploads that arrived into one update: `policy.aggregation`."""

    normalises: ClassVar[bool] = True
    """Whether its `weights` add up to 1. If they do so only on average, a station keeps them so."""

    def combine(self, view: RoundView, uploads: Iterable[Uploads], state: State) -> Weights:
        """The step to add to the global model, `[parameters]`, from one pass over `uploads`.

        It is not called in a round in which nothing arrives.
        """
        raise NotImplementedError

    def weights(self, view: RoundView, devices: Ints, chance: Floats | None) -> Floats:
        """If the step is a weighted sum, each device's weight. Over the air, this is used."""
        raise NotImplementedError


def first_state(kind: str, policy: Policy, setup: Setup) -> State:
    state = policy.start(setup.shown_to(policy.oracle))
    if not isinstance(state, dict):
        raise UserError(f"{POLICY_KEYS[kind]}: start() should return a dict, not {state!r}")
    return state


def require_cap(scenario: Scenario, kind: str) -> None:
    if scenario.link.power_max_w is None:
        raise UserError(
            f"{POLICY_KEYS[kind]}: '{scenario.choice(kind).name}' needs a power cap; set "
            "link.power_max_w, or choose another"
        )


def memory_for_each_device(devices: int, parameters: int, key: str) -> Weights:
    """Zeros `[devices, parameters]`, or a refusal that names the `key` that asked for them."""
    if devices * parameters > MAX_REMEMBERED_VALUES:
        raise UserError(
            f"{key}: keeping a model for each of {devices:,} devices needs "
            f"{4 * devices * parameters / 1e9:,.1f} GB of memory, and the limit is "
            f"{4 * MAX_REMEMBERED_VALUES / 1e9:.1f} GB; turn it off, or use fewer devices"
        )
    require_memory(
        4 * (devices + _WORKING_MODELS) * parameters
        + min(4 * devices * parameters, _WORKING_BYTES),
        f"{key}: a run that keeps a model for each of {devices:,} devices",
        "turn that off, or lower network.devices",
    )
    # Filled, not np.zeros: pages that were never touched would count as free in the next check.
    return np.full((devices, parameters), 0, dtype=np.float32)
