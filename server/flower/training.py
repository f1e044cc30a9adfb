"""A round of `WirelessStrategy`'s training: the messages, their replies, and the average."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)

from windflower.client.contract import FLAT, OFFSET, TrainConfig
from windflower.core.errors import UserError
from windflower.learning.updates import Updates
from windflower.radio.settling import Receipt, Status
from windflower.server.flower.exchange import TTL_MARGIN_S
from windflower.server.flower.faults import NOT_FINITE, Fault, explain
from windflower.server.flower.opening import ROUND_LIMIT, Session
from windflower.server.flower.replies import Answer, Request, has_diverged, read_reply
from windflower.server.flower.trips import send
from windflower.server.round.deciding import with_powers

_UNTOLD = np.array([np.nan])


class Training:
    def __init__(self, session: Session, arrays: ArrayRecord, config: ConfigRecord) -> None:
        """Plan the round, and address a message to each device that the emulator admits."""
        federation, roster = session.federation, session.roster
        self._session, self._requests = session, dict[int, Request]()
        self.averaged = False
        self.loss = np.full(federation.setup.fleet.size, np.nan)
        if federation.task is None:
            self._plan = federation.plan()
            return
        roster.gather(1)
        self._plan = plan = federation.plan(roster.online)
        job, ttl = session.job.record(), session.timeout_s + TTL_MARGIN_S
        edges = {}
        if federation.scenario.hierarchy.cloud_every:
            one_of_each = {plan.view.channel.station[device]: device for device in plan.devices}
            edges = {
                station: session.layout.record(federation.learner.weights_for(plan, device))
                for station, device in one_of_each.items()
            }
        for device, work in zip(plan.devices.tolist(), plan.work.tolist(), strict=True):
            modelled_j = float(plan.computing.compute_j[device])
            mu, offsets = federation.model.correction(np.array([device]))
            assignment = TrainConfig(
                server_round=plan.round,
                device=device,
                work=work,
                modelled_j=modelled_j,
                mu=mu or None,
            )
            settings = {**job, **assignment.record(), **config, "server-round": plan.round}
            model = edges.get(plan.view.channel.station[device], arrays)
            content = RecordDict({"arrays": model, "config": ConfigRecord(settings)})
            if offsets is not None:
                content[OFFSET] = ArrayRecord({FLAT: Array(offsets[0])})
            node, identity = roster.members[device]
            message = Message(content, node, MessageType.TRAIN, ttl=ttl, group_id=str(plan.round))
            samples = None if session.own_app else int(plan.view.fleet.samples[device])
            self._requests[device] = Request(message, assignment, identity.name, samples)

    @property
    def messages(self) -> list[Message]:
        return [request.message for request in self._requests.values()]

    def exchange(self, messages: list[Message]) -> list[Message]:
        """Check the replies and put them on air. Returns those that arrive, and the errors."""
        session, plan, roster = self._session, self._plan, self._session.roster
        nodes = ([each.metadata.dst_node_id for each in some] for some in (messages, self.messages))
        if next(nodes) != next(nodes):
            raise UserError(
                "configure_train: a subclass may change what WirelessStrategy's messages hold, "
                "but not who gets them; choose the devices with policy.scheduler"
            )
        if any(len(each.content.array_records.keys() - {OFFSET}) > 1 for each in messages):
            session.traffic.note(
                "Downloads are charged for the model, and not for other ArrayRecords."
            )
        self._sent = dict(zip(self._requests, messages, strict=True))
        self._sent_at = time.monotonic()
        self._trips = trips = send(session.grid, self._sent, session.timeout_s, ROUND_LIMIT)
        receipts: dict[int, Receipt] = {}
        self._samples = plan.view.fleet.samples.copy()
        for device, trip in trips.items():
            if trip.reply is not None and not trip.fault:
                found = self._read(device, trip.reply)
                if isinstance(found, Fault):
                    trips[device] = trip._replace(fault=found)
                else:
                    receipts[device] = self._receipt(device, found)
                    self._samples[device] = found.samples
        faults = {device: trip.fault for device, trip in trips.items() if trip.fault}
        if faults and roster.simulated and not session.own_app:
            # No real device is at fault here, and going on would part from the local engine.
            raise explain(f"simulated training failed in round {plan.round}:", faults)
        if not session.federation.model.fixed_size:
            receipts = with_powers(plan, receipts)
        # The aggregation weighs each upload by the count that came with it.
        system = session.federation.setup.system
        system = replace(system, fleet=replace(system.fleet, samples=self._samples))
        self._view = session.federation.observe(plan.view.online, system)
        self._settlement, replies = session.traffic.land_training(
            plan, MessageType.TRAIN, trips, receipts, session.presence
        )
        for device, fault in faults.items():
            if fault.status == Status.OFFLINE:
                roster.drop(device, fault)
        return replies

    def average(self, replies: Iterable[Message]) -> MetricRecord:
        """Move the model by these replies, which a subclass may have changed or left out."""
        plan, settlement, learner = self._plan, self._settlement, self._session.federation.learner
        given = {each.metadata.reply_to_message_id: each for each in replies if each.has_content()}
        used, kept = dict[int, Message](), settlement.delivered.copy()
        for device, trip in self._trips.items():
            if kept[index := settlement.devices.searchsorted(device)]:
                reply = given.get(self._sent[device].metadata.message_id)
                kept[index] = reply is not None
            else:  # it may arrive later, and error feedback keeps a part of a lost one
                reply = None if trip.fault else trip.reply
            used |= {} if reply is None else {device: reply}
        plan, self.averaged = plan._replace(view=self._view), True
        loss = learner.absorb(plan, settlement._replace(delivered=kept), self._updates(used))
        self.loss[settlement.devices], heard = loss, settlement.devices[kept]
        mean = np.average(self.loss[heard], weights=self._samples[heard]) if kept.any() else np.nan
        return MetricRecord(
            {
                "scheduled": len(settlement.on_air),
                "delivered": int(settlement.delivered.sum()),
                "energy-j": float(self._session.federation.emulator.trained.spent_j.sum()),
                "train-loss": float(mean),
            }
        )

    def _updates(self, replies: Mapping[int, Message]) -> Iterator[Updates]:
        """One at a time, so that only one is decoded at once."""
        for device, reply in replies.items():
            found = read_reply(reply, self._requests[device], self._session.layout, np.inf)
            if isinstance(found, Fault):
                raise explain("aggregate_train: a subclass has spoilt a reply:", {device: found})
            yield found.updates if found.loss is not None else replace(found.updates, loss=_UNTOLD)

    def _read(self, device: int, reply: Message) -> Answer | Fault:
        session, request = self._session, self._requests[device]
        max_w = session.federation.scenario.deployment.power_max_w
        max_j = max_w * (time.monotonic() - self._sent_at)
        found = read_reply(reply, request, session.layout, max_j)
        wild = isinstance(found, Answer) and has_diverged(found.updates)
        return Fault(Status.FAILED, NOT_FINITE) if wild and not self._diverges(request) else found

    def _receipt(self, device: int, answer: Answer) -> Receipt:
        receipt, view = answer.receipt, self._plan.view
        if answer.samples != view.fleet.samples[device]:
            work = self._session.federation.scenario.task.work(np.array([answer.samples]))
            receipt = receipt._replace(work=int(work[0]))
        bits = float(np.broadcast_to(self._plan.quote.access.link.bits, view.fleet.size)[device])
        if not (federation := self._session.federation).model.fixed_size:
            bits = federation.real_bits(self._plan, answer.updates)[device]
        if answer.extra_bytes or not federation.model.fixed_size:
            receipt = receipt._replace(bits=bits + 8 * answer.extra_bytes)
        return receipt

    def _diverges(self, request: Request) -> bool:
        """Repeat a device's training where the server has its data: was it the device's fault?"""
        federation, asked = self._session.federation, request.assignment
        task = federation.task
        if task is None or self._session.own_app or task.settings.split == "local":
            return False
        device, work = np.array([asked.device]), np.array([asked.work])
        again = task.train(
            asked.server_round,
            federation.learner.weights_for(self._plan, asked.device),
            device,
            work,
            *federation.model.correction(device),
        )
        return any(map(has_diverged, again))
