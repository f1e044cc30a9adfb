"""From the resources that a policy gives, through the power control, to their price."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.radio.access.base import Grant, Resources
from windflower.radio.observation import Observation, Quote
from windflower.server.policies.answers import checked_from_power, checked_power, checked_resources

AskPower: TypeAlias = Callable[[Observation, Ints], Floats | Resources]


def quote_given(
    now: Observation,
    devices: Ints,
    answer: Resources,
    key: str,
    ask_power: AskPower,
    payload_bits: Callable[[int], float] | None,
) -> Quote:
    """`key` names who gave the answer. The power control sees each one's band, payload and CPU."""
    given = checked_resources(answer, len(devices), now.system.access, key, now.round)
    value_bits = payloads = None
    if given.value_bits is not None:
        if payload_bits is None:
            raise UserError(f"{key}: its value_bits need quantisation; set compression.bits")
        value_bits = np.zeros(now.system.fleet.size, dtype=np.int64)
        value_bits[devices] = given.value_bits
        payloads = np.array(list(map(payload_bits, value_bits[devices].tolist())))
    now = now.divided(devices, given, payloads)
    if given.power_w is not None:
        power_w = np.asarray(given.power_w)
    else:
        if (block := now.system.access.block) is not None:
            devices = devices[block[devices] >= 0]
        now, power_w = powered(now, devices, ask_power)
    quote = now.price(Grant(devices, power_w, now.system.fleet.computing))
    return quote._replace(value_bits=value_bits, own_powers=given.power_w is not None)


def powered(now: Observation, devices: Ints, ask_power: AskPower) -> tuple[Observation, Floats]:
    """The powers once the air is shared out; and the round with their beam, if they have one."""
    if not len(devices):
        return now, np.empty(0)
    answer: Any = ask_power(now, devices.copy())
    if isinstance(answer, Resources):
        given = checked_from_power(answer, len(devices), now.system.access, now.round)
        answer = given.power_w
        if now.system.access.analog:
            now = now.divided(devices, given)
    return now, checked_power(answer, devices, now.round)
