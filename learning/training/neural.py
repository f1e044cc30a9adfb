"""Any `nn.Module`, built in or a user's own."""

import sys
import threading
from copy import copy
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from windflower.core import plugins
from windflower.core.arrays import Floats, Ints, Weights
from windflower.core.errors import UserError
from windflower.core.streams import stream
from windflower.learning.architectures import architecture_of
from windflower.learning.data.prepare import Prepared
from windflower.learning.layout import Layout
from windflower.learning.modules import builder, with_initial_weights
from windflower.learning.optimizers import Rule, Sgd
from windflower.learning.settings import TaskSettings
from windflower.learning.training import probes
from windflower.learning.training.batches import even_stacks
from windflower.learning.training.copies import copied
from windflower.learning.training.draws import Around, Draws
from windflower.learning.training.feed import Feed
from windflower.learning.training.footprint import check_model_fits, explaining_shortage
from windflower.learning.training.global_state import flushing_denormals, same_draws, seeded
from windflower.learning.training.hardware import choose_device, run_on
from windflower.learning.training.losses import loss_for
from windflower.learning.training.paths import Path, choose_path
from windflower.learning.training.replica import Replica
from windflower.learning.training.stack import Stack
from windflower.learning.training.trainer import PIECE_BYTES, Job, Network, Trainer
from windflower.learning.training.workers import Jobs, Result, run_numpy

_PAIR = np.zeros(2, np.int64)  # batch norm needs two samples
_UNSCALED = "The model looks its inputs up in a table, so task.pixels is not applied."
_USUAL_BATCH = 10  # where the scenario names no batch size


class NeuralTrainer(Trainer):
    """Stacks devices where it can. Otherwise each thread has a copy of the module."""

    _draws: Draws | None = None
    """Only where the module's own code runs in the rounds."""

    def __init__(self, settings: TaskSettings, data: Prepared, seed: int) -> None:
        super().__init__(settings, data, seed)
        self._device = choose_device(settings)
        self.device = str(self._device)
        self._feed = Feed(self._device, loss_for(data), settings.precision == "bf16")
        self._architecture = architecture_of(settings)
        self._mine = threading.local()
        self.run([self._build, self._plan], threads=1)

    def initial_weights(self) -> Weights:
        state = with_initial_weights(self.module(), self.settings).state_dict()
        return self.layout.flat({name: state[name].numpy() for name in self.layout.shapes})

    def module(self) -> nn.Module:
        return copied(self._template)

    def flops_per_sample(self) -> float:
        if self._architecture:
            sizes = self.data.train.shape, self._feed.loss.outputs
            return self._architecture.flops_per_sample(*sizes)
        return self.run([self._count_flops], threads=1)[0]

    def uncompiled(self) -> Trainer:
        plain = copy(self)
        plain._training = self._training.uncompiled or self._training
        plain._testing = self._testing.uncompiled or self._testing
        return plain

    def cuts(self, batch_sizes: list[int], work: Ints) -> list[slice]:
        if self._device.type != "cpu" or self.devices_at_once == 1 or not self.settings.stacked:
            return super().cuts(batch_sizes, work)
        return even_stacks(batch_sizes, work, self.samples_at_once, self.devices_at_once)

    def train(self, job: Job) -> tuple[Weights, Floats]:
        if not self.general:
            with flushing_denormals():
                return super().train(job)
        assert self._draws
        return self._draws.job(partial(self._train_replica, job))

    def network(self, job: Job) -> Network:
        program, stack = self._training.program, self._training.stack
        assert program and stack
        dropping = job.devices if len(program.dropout) else ()
        return stack(job, [stream(self.seed, "dropout", job.round, each) for each in dropping])

    def score(self, weights: Weights, index: Ints) -> tuple[float, float]:
        test, program = self.data.test, self._testing.program
        with torch.no_grad():
            labels = self._feed.labels(test, index)
            if program and not len(program.dropout):
                job = Job(0, _PAIR[:1], weights, (), Rule(Sgd(), rate=0.0))
                scores = Stack(program, self._feed, test, job).scores(index)
                loss = self._feed.loss.each(scores, labels).mean()
            else:
                assert self._draws
                scores, loss = self._draws.job(partial(self._test_replica, weights, index))
        return self._feed.loss.score(scores, labels), loss.item() * len(index)

    def run(self, jobs: Jobs[Result], threads: int, training: bool = False) -> list[Result]:
        with plugins.blame_plugins(), explaining_shortage():
            if training and self._training.chained:
                return run_numpy(jobs, threads)
            run = partial(run_on, self._device, jobs, threads)
            return self._draws.repeatably(run) if self._draws else run()

    def _train_replica(self, job: Job, around: Around) -> tuple[Weights, Floats]:
        replica, random = self._replica(), stream(self.seed, "dropout", job.round, *job.devices)
        replica.reset(job.start, random)
        piece = sys.maxsize if self.needs_whole_batch else self.samples_per_piece
        return replica.train(job, partial(around, random), piece)

    def _test_replica(self, weights: Weights, index: Ints, around: Around) -> tuple[Tensor, Tensor]:
        replica, random = self._replica(), stream(self.seed, "evaluation")
        replica.reset(weights, random)
        with around(random):
            return self._feed.forward(replica.model.eval(), self.data.test, index)

    def _build(self) -> None:
        """Make the module, and try it on two samples before any round depends on it."""
        name, train, classes = self.settings.model, self.data.train, self._feed.loss.outputs
        if self._architecture:
            shapes = self._architecture.shapes(train.shape, classes)
            check_model_fits(Layout(shapes).size, train.shape)
        build = builder(self.settings, train.shape, classes, self.seed)
        with seeded(self._device, stream(self.seed, "initial-weights")):
            model = build()
            if not isinstance(model, nn.Module):
                raise UserError(f"task.model: {name} gave {type(model).__name__}, not an nn.Module")
            model.float().to(self._device).eval()
            self._feed = probes.feed_for(model, self._feed, train)
            try:
                with plugins.blame_plugins(), explaining_shortage(), torch.no_grad():
                    self._loss(model)  # lazy layers take shape
            except (UserError, RuntimeError, ValueError) as error:
                raise UserError(
                    f"task.model: {name} does not fit samples of shape {list(train.shape)} in "
                    f"{classes} classes.\n{error}"
                ) from error
            model.train()  # `eval` may have merged an adapter into frozen weights
            if not any(each.requires_grad for each in model.parameters()):
                raise UserError(f"task.model: {name} has no parameters to train")
            check_model_fits(sum(each.numel() for each in model.parameters()), train.shape)
            self.layout = probes.layout_of(model, self._loss)
            # A device needs the file only for what does not travel.
            fixed = [n for n in self.layout.constants if not n.endswith("num_batches_tracked")]
            if fixed and self.settings.initial_weights:
                with_initial_weights(model, self.settings)
                self.layout = probes.layout_of(model, self._loss)
            self._choose_memory_format(model)
        self._template = model.cpu()
        if self._feed.unscaled:
            self.notes = (_UNSCALED,)

    def _choose_memory_format(self, model: nn.Module) -> None:
        """Channels last makes convolutions much faster, but breaks a model that calls `view`."""
        if len(self.data.train.shape) == 3 and any(p.ndim == 4 for p in model.parameters()):
            usual, self._feed = self._feed, replace(self._feed, memory_format=torch.channels_last)
            try:
                torch.autograd.backward(self._loss(self._placed(copied(model)).train()))
            except RuntimeError:
                self._feed = usual

    def _plan(self) -> None:
        model, samples = self._placed(self.module()), len(self.data.train.labels)

        def forward(trial: nn.Module, numbers: Ints) -> Tensor:
            return self._feed.forward(trial, self.data.train, numbers % samples)[0]

        self.sample_bytes = probes.sample_bytes(model, forward)
        self.samples_per_piece = max(1, PIECE_BYTES // self.sample_bytes)
        if min(self.settings.batch_size or samples, samples) > self.samples_per_piece:
            self.needs_whole_batch = probes.why_batch_is_whole(model, forward)
        self._training = self._path(training=True)
        self._testing = self._path(training=False) if self._training.program else self._training
        self.general = not self._training.program
        self.short_passes = self._training.short_passes
        self.short_tests = self._testing.short_passes
        if not self._testing.program or len(self._testing.program.dropout):
            self._draws = Draws(probes.shaken(model), self._loss, self._device)
        self.path, self.devices_at_once = self._training.sentence, self._training.devices_at_once
        self.samples_at_once = min(self._training.samples_at_once, self.samples_per_piece)

    def _path(self, training: bool) -> Path:
        model, trusted = self.module().to(self._device).train(training), bool(self._architecture)
        batch = self.settings.batch_size or _USUAL_BATCH
        return choose_path(model, self.layout, self._feed, self.data.train, batch, trusted)

    def _count_flops(self) -> float:
        from windflower.learning.training.flops import count_flops

        model = self._placed(self.module()).train()
        with same_draws(self._device):
            flops = count_flops(lambda: torch.autograd.backward(self._loss(model)))
        # A model without any matrix product still multiplies by each weight, there and back.
        return flops / 2 or 4.0 * sum(each.numel() for each in model.parameters())

    def _loss(self, model: nn.Module) -> Tensor:
        return self._feed.forward(model, self.data.train, _PAIR)[1]

    def _replica(self) -> Replica:
        if not hasattr(self._mine, "replica"):
            model = self._placed(self.module())
            self._mine.replica = Replica(model, self.layout, self._feed, self.data.train)
        return cast(Replica, self._mine.replica)

    def _placed(self, model: nn.Module) -> nn.Module:
        if self._feed.memory_format == torch.channels_last:
            nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
        return model.to(self._device)
