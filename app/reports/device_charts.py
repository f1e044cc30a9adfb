"""What a run's devices did, where they stood, and where their energy went."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.patches import Circle, Patch, Rectangle

from windflower.core.arrays import Floats
from windflower.radio.placement import Cell
from windflower.radio.settling import Status
from windflower.reports.digest import MAX_STEPS, Digest
from windflower.reports.drawing import Chart, draw_stack, label_axes, whole_ticks
from windflower.reports.numbers import number, percent
from windflower.reports.style import AMBER, GREY, MUTED, NAVY, SKY, VERMILION
from windflower.results import Run

# Each differs from the others in lightness too.
STATUS_LOOKS = {
    Status.DELIVERED: ("Delivered", NAVY),
    Status.LOST: ("Lost on air", VERMILION),
    Status.LATE: ("Late", "#8250a0"),
    Status.FAILED: ("Failed", "#000000"),
    Status.BUSY: ("Still busy", "#5fb59b"),
    Status.OFFLINE: ("Offline", GREY),
    Status.DRAINED: ("No energy", AMBER),
    Status.SILENCED: ("Silenced", SKY),
    Status.IDLE: ("Not chosen", "#e9edf1"),
}
_MAX_NUMBERED, _MAX_DOTS = 24, 2000
_SHARE_COLOURS = LinearSegmentedColormap.from_list("share", ["#ffffff", SKY, NAVY])


def schedule_chart(digest: Digest) -> Chart:
    def draw(axes: Axes) -> None:
        _stack_statuses(axes, digest.step_statuses, digest.edges)
        whole_ticks(axes.yaxis)
        label_axes(axes, "Round", "Devices")

    caption = "How many devices went on air in each round, and why the others did not."
    data = _steps(digest) | _by_status(digest.step_statuses)
    return Chart("scheduled", "Devices scheduled", caption + _pooling(digest), draw, data)


def timeline_chart(digest: Digest) -> Chart:
    shown, devices = len(digest.shown), len(digest.statuses)

    def draw(axes: Axes) -> None:
        colours = to_rgba_array([STATUS_LOOKS[status][1] for status in Status])
        extent = digest.edges[0], digest.edges[-1], shown - 0.5, -0.5
        axes.imshow(colours[digest.timeline], aspect="auto", interpolation="none", extent=extent)
        axes.hlines(np.arange(1, shown) - 0.5, *extent[:2], "white", linewidth=min(1.2, 12 / shown))
        for status, (label, colour) in STATUS_LOOKS.items():
            if (digest.timeline == status).any():
                axes.add_patch(Rectangle((extent[0], 0), 0, 0, facecolor=colour, label=label))
        rows = np.arange(0, shown, -(-shown // 10))
        axes.set_yticks(rows, map(str, digest.shown[rows]))
        axes.grid(False)
        whole_ticks(axes.xaxis)
        label_axes(axes, "Round", "Device")

    caption = "A row for each device: what it did, or why it did nothing."
    if shown < devices:
        caption += f" A random {shown} of the {devices:,} devices."
    if _pooling(digest):
        caption += f" A random {MAX_STEPS} of the rounds, spread over the run."
    names = np.array([status.name.lower() for status in Status])[digest.timeline]
    data = _steps(digest) | {f"Device {d}": row for d, row in zip(digest.shown, names, strict=True)}
    return Chart("timeline", "Who did what", caption, draw, data)


def fairness_chart(digest: Digest) -> Chart:
    shares = 100 * digest.statuses / digest.statuses.sum(axis=1, keepdims=True)
    devices = len(shares)
    ranked = devices > len(digest.shown)

    def draw(axes: Axes) -> None:
        if ranked:
            order = np.argsort(-shares[:, Status.DELIVERED], kind="stable")
            pools = np.array_split(shares[order], min(devices, 100))
            edges = np.cumsum([0.0, *map(len, pools)])
            _stack_statuses(axes, np.array([pool.mean(axis=0) for pool in pools]), edges)
        else:
            edges = np.arange(devices + 1, dtype=np.float64) - 0.5
            _stack_statuses(axes, shares, edges)
            axes.vlines(edges[1:-1], 0, 100, "white", linewidth=min(3, 30 / devices))
        label_axes(axes, "Devices, most uploads first" if ranked else "Device", "Rounds (%)")

    caption = "How each device's rounds ended. The model learns only from what was delivered."
    data = {"Device": range(devices)} | _by_status(shares, " (%)")
    return Chart("fairness", "Fairness", caption, draw, data)


def cell_chart(run: Run, digest: Digest) -> Chart:
    network, summary = run.scenario.network, run.summary
    places, stations = np.array(summary["positions_m"]), np.array(summary["station_positions_m"])
    share = 100 * digest.statuses[:, Status.DELIVERED] / summary["rounds"]
    cell, mobility = Cell.of(network), run.scenario.mobility

    def draw(axes: Axes) -> None:
        look: dict[str, Any] = {"facecolor": "#f4f6f9", "edgecolor": GREY, "linewidth": 0.6}
        _, x_m, y_m = cell
        disc: Patch = Circle((0, 0), x_m, **look)
        if mobility.trace_file is None:
            axes.add_patch(disc if cell.disc else Rectangle((-x_m, -y_m), 2 * x_m, 2 * y_m, **look))
        reach = 1.1 * max(x_m, np.abs(places).max(), np.abs(stations).max())
        dots = axes.scatter(
            places[:, 0],
            places[:, 1],
            s=np.clip(1500 / len(places), 2, 36),
            c=share,
            cmap=_SHARE_COLOURS,
            vmin=0,
            vmax=share.max() or 100,
            edgecolors=MUTED,
            linewidths=0.5 if len(places) < 500 else 0,
            rasterized=len(places) > _MAX_DOTS,
            label="Device" if len(places) < 500 else None,
            zorder=2,
        )
        if len(places) <= _MAX_NUMBERED:
            for device, (x, y) in _free_spots(places, stations, 0.11 * reach).items():
                axes.text(x, y, str(device), size=6.5, ha="center", va="center_baseline")
        axes.plot(
            *stations.T,
            "^",
            color=VERMILION,
            mec="white",
            ms=8,
            label="Station",
            zorder=1.5 + (len(places) > 100),
        )
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", anchor="W")
        axes.grid(False)
        label_axes(axes, "x (m)", "y (m)")
        axes.yaxis.set_label_coords(-0.22, 0.5)
        scale = axes.figure.colorbar(dots, cax=axes.inset_axes((1.06, 0, 0.045, 1)))
        scale.set_label("Rounds delivered (%)")

    data = {"Device": range(len(places)), "x (m)": places[:, 0], "y (m)": places[:, 1]}
    caption = "The darker a device, the more often it was heard."
    if mobility.trace_file or mobility.model != "still":
        caption += " Each stands where it started."
    return Chart("cell", "The cell", caption, draw, data | {"Rounds delivered (%)": share})


def battery_chart(run: Run, digest: Digest) -> Chart:
    low, mean, high = digest.battery_j
    capacity_j = float(np.max(run.scenario.energy.battery_capacity_j))

    def draw(axes: Axes) -> None:
        label = "Range"
        axes.stairs(high, digest.edges, baseline=low, fill=True, color=SKY, alpha=0.5, label=label)
        axes.stairs(mean, digest.edges, baseline=None, color=NAVY, linewidth=1.4, label="Mean")
        if capacity_j <= 2 * high.max():
            axes.axhline(capacity_j, color=MUTED, linewidth=0.8, dashes=(2, 3), label="Capacity")
        top = capacity_j if capacity_j <= 2 * high.max() else high.max() or capacity_j
        axes.set(xlim=digest.edges[[0, -1]], ylim=(0, 1.06 * top))
        whole_ticks(axes.xaxis)
        label_axes(axes, "Round", "Battery (J)")

    data = _steps(digest) | {"Lowest (J)": low, "Mean (J)": mean, "Highest (J)": high}
    caption = "The charge left after a round." + _pooling(digest)
    return Chart("batteries", "Batteries", caption, draw, data)


def energy_flows(digest: Digest, battery: bool) -> dict[str, tuple[float, str]]:
    """Where the harvest and the initial charge went, with a colour for each; they add up."""
    joules = digest.energy_j
    working_j = joules["receive_j"] + joules["compute_j"] + joules["transmit_j"]
    delivered = {key: each[:, Status.DELIVERED] for key, each in joules.items()}
    if digest.trips_j is None:
        vain_j = working_j[:, Status.FAILED : Status.DELIVERED]
        flows = {
            "Computing delivered updates": (delivered["compute_j"], NAVY),
            "Transmitting them": (delivered["transmit_j"], SKY),
            "Receiving the model for them": (delivered["receive_j"], "#8250a0"),
        }
    else:  # a trip's joules are spread over the rounds in which its device was busy
        vain_j = digest.trips_j[: Status.DELIVERED]
        open_j = working_j[:, Status.BUSY :].sum() - digest.trips_j.sum()
        flows = {
            "Delivered updates": (digest.trips_j[Status.DELIVERED :], NAVY),
            "Updates still on their way": (open_j * (open_j > 1e-9 * working_j.sum()), SKY),
        }
    flows["Idling"] = joules["idle_j"], MUTED
    flows["Wasted on updates that never arrived"] = vain_j, VERMILION
    if (untrained_j := working_j[:, : Status.BUSY]).any():
        flows["Evaluating on devices that did not train"] = untrained_j, "#009e73"
    if battery:
        flows["Overflow from full batteries"] = joules["overflow_j"], AMBER
        flows["Left in the batteries"] = np.array(digest.left_j), GREY
    return {label: (float(each.sum()), colour) for label, (each, colour) in flows.items()}


def energy_chart(digest: Digest, battery: bool) -> Chart:
    """Its CSV file is that of the energy account, which has the same name."""
    harvested_j = float(digest.energy_j["harvested_j"].sum())
    caption = f"Of {number(harvested_j)} J harvested and {number(digest.initial_j)} J at the start."
    if not harvested_j:
        caption = f"Nothing was harvested; {number(digest.left_j)} J is left in the batteries."
    # With no harvest, what is left would dwarf the rest.
    every = energy_flows(digest, bool(harvested_j))
    flows = {label: joules for label, (joules, _) in every.items() if joules} or {"Nothing": 0.0}
    colours = [colour for joules, colour in every.values() if joules] or [GREY]
    total = sum(flows.values())

    def draw(axes: Axes) -> None:
        axes.barh(range(len(flows)), list(flows.values()), 0.36, color=colours)
        left = axes.get_yaxis_transform()
        for row, (label, joules) in enumerate(flows.items()):
            share = f" ({percent(joules / total)})" if total else ""
            axes.text(0.015, row - 0.29, label + share, size=7.5, transform=left)
        axes.set(
            xlim=(0, 1.03 * max(flows.values()) or 1), ylim=(len(flows) - 0.6, -0.7), yticks=[]
        )
        label_axes(axes, "Energy (J)", "")

    return Chart("energy", "Where the devices' energy went", caption * battery, draw)


def _stack_statuses(axes: Axes, amounts: Floats, edges: Floats) -> None:
    layers = ((*look, amounts[:, status]) for status, look in STATUS_LOOKS.items())
    draw_stack(axes, edges, (layer for layer in layers if layer[-1].any()))
    # In a large fleet nearly everyone is idle, and the others would be a sliver.
    everyone = amounts.sum(axis=1).max()
    active = everyone - amounts[:, Status.IDLE].min()
    axes.set_ylim(0, 1.2 * active if 0 < active < everyone / 4 else everyone)
    axes.grid(False)


def _steps(digest: Digest) -> dict[str, Any]:
    starts = (digest.edges + 0.5).astype(int)
    return {"First round": starts[:-1], "Last round": starts[1:] - 1}


def _by_status(amounts: Floats, unit: str = "") -> dict[str, Any]:
    return {label + unit: amounts[:, status] for status, (label, _) in STATUS_LOOKS.items()}


def _pooling(digest: Digest) -> str:
    width = float(np.diff(digest.edges).max())
    return f" Each step pools up to {width:,.0f} rounds." if width > 1 else ""


def _free_spots(places: Floats, stations: Floats, gap: float) -> dict[int, Floats]:
    """Beside each device, the emptiest spot for its number; none for a device in a crowd."""
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    around = gap * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    spots: dict[int, Floats] = {}
    for device, place in enumerate(places):
        taken = np.vstack([np.delete(places, device, axis=0), stations, *spots.values()])
        room = np.linalg.norm((place + around)[:, None] - taken, axis=-1).min(axis=1)
        best = np.minimum(room, 2 * gap) - 1e-6 * np.abs(place + around).max(axis=1)
        if room[best.argmax()] > 1.1 * gap:
            spots[device] = place + around[best.argmax()]
    return spots
