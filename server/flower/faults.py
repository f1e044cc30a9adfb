"""What went wrong with a device, and when that means the end of the run."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flwr.app import Error

from windflower.client.contract import USER_MISTAKE
from windflower.core.errors import RunError, UserError
from windflower.core.text import first_few
from windflower.radio.settling import Receipt, Status
from windflower.runtime import internals
from windflower.server.round.model import diverged

logger = logging.getLogger("windflower.flower")

NOT_FINITE = "its weights or its loss are not finite, or absurdly large"
_MAX_FAILED_ROUNDS = 3
_MAX_REASON_CHARS = 1000


class Fault(NamedTuple):
    status: Status
    reason: str
    mistake: bool = False
    """The cause lies in the user's input."""

    @classmethod
    def of(cls, error: Error) -> "Fault":
        if error.code in internals.UNREACHABLE:
            return cls(Status.OFFLINE, "its connection was lost")
        return cls(Status.FAILED, error.reason or "it gave no reason", error.code == USER_MISTAKE)

    @property
    def text(self) -> str:
        """The reason on one line. It may come from a device, so it cannot steer a terminal."""
        shown = "".join(each if each.isprintable() else " " for each in self.reason[:10_000])
        line, half = " ".join(shown.split()), _MAX_REASON_CHARS // 2
        return line if len(line) <= _MAX_REASON_CHARS else f"{line[:half]} ... {line[-half:]}"

    def receipt(self) -> Receipt:
        return Receipt(self.status, self.text)


def listed(devices: Iterable[int]) -> str:
    numbers = sorted(devices)
    return f"device{'s' * (len(numbers) > 1)} {first_few(numbers, 20)}"


def explain(headline: str, faults: Mapping[int, Fault]) -> UserError | RunError:
    """One error for many devices' faults, with those of one cause together."""
    causes: dict[str, list[int]] = {}
    for device, fault in faults.items():
        causes.setdefault(fault.text, []).append(device)
    lines = [f"  {listed(devices)}: {text}" for text, devices in list(causes.items())[:20]]
    kind = UserError if faults and all(each.mistake for each in faults.values()) else RunError
    return kind("\n".join([headline, *lines]))


class Watchdog:
    """One faulty device never ends a run. A fleet in which nobody can train does."""

    def __init__(self, rounds: int, has_learnt: bool) -> None:
        self._rounds, self._has_learnt = rounds, has_learnt
        self._failing: dict[int, Fault] = {}
        self._since_success: dict[int, Fault] = {}
        self._failed_rounds = self._first_failed = 0

    def check(
        self, round: int, online: Iterable[int], good: list[int], faults: Mapping[int, Fault]
    ) -> None:
        """Take a round's results, tell the user what is new, and raise if there is no hope."""
        for device, fault in faults.items():
            if self._failing.get(device) != fault:
                status = fault.status.name.lower()
                logger.warning(f"round {round}: device {device} is {status}: {fault.text}")
        self._failing = {k: v for k, v in (self._failing | dict(faults)).items() if k not in good}
        if good:
            self._has_learnt, self._since_success, self._failed_rounds = True, {}, 0
        elif faults:
            self._first_failed = self._first_failed if self._since_success else round
            self._since_success |= faults
            self._failed_rounds += 1
        everyone = self._failed_rounds >= _MAX_FAILED_ROUNDS and self._since_success.keys() >= set(
            online
        )
        in_vain = round == self._rounds and not self._has_learnt
        if self._since_success and (everyone or in_vain):
            if all(fault.reason == NOT_FINITE for fault in self._since_success.values()):
                raise diverged(self._first_failed)
            headline = f"no device has been able to train since round {self._first_failed}:"
            raise explain(headline, self._since_success)
