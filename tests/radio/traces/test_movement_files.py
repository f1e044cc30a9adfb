import gzip

import numpy as np
import pandas as pd
import pytest

import windflower
from windflower.core.errors import UserError
from windflower.radio.traces.movement import Availability, TracePaths
from windflower.radio.traces.settings import MovementTrace

HEAD = "time_s,device,x_m,y_m\n"
TABLE = HEAD + "100,car10,0,50\n110,car10,30,90\n104,car2,60.5,0\n106,car2,80.5,0\n"
SUMO = """<?xml version="1.0" encoding="UTF-8"?>
<fcd-export>
  <timestep time="100.00"><vehicle id="car10" x="0" y="50" speed="5"/></timestep>
  <timestep time="00:01:44"><person id="car2" x="60.5" y="0"/></timestep>
  <timestep time="106.00"><person id="car2" x="80.5" y="0"/></timestep>
  <timestep time="108.00"/>
  <timestep time="110.00"><vehicle id="car10" x="30" y="90" speed="5"/></timestep>
</fcd-export>
"""
SEMICOLONS = (
    "Drive 1\r\n\r\nDevice;Time (s);X (m);Y (m);note\r\ncar2;106;80,5;0;a\r\ncar10;110;30;90;b\r\n"
    "car10;100;0;50;c\r\ncar10;100;0;50;c\r\ncar2;104;60,5;0;d\r\n"
)


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="paths.csv"):
        raw = text.encode("utf-8-sig")
        (tmp_path / name).write_bytes(gzip.compress(raw) if name.endswith(".gz") else raw)
        return tmp_path / name

    return saved


def presence(file, times_s):
    return [
        "".join(str(int(file.present(time_s)[device])) for time_s in times_s) for device in (0, 1)
    ]


@pytest.mark.parametrize(
    ("text", "name"), [(TABLE, "a.csv"), (SEMICOLONS, "a.csv"), (SUMO, "a.xml"), (SUMO, "a.xml.gz")]
)
def test_devices_go_straight_between_their_rows_and_are_absent_outside_them(saved, text, name):
    paths = TracePaths(saved(text, name), MovementTrace(), 2)
    positions_m, travelled_m = paths.at(5.0)
    assert positions_m.tolist() == [[70.5, 0], [15, 70]]
    assert travelled_m.tolist() == [10, 25]
    assert presence(paths, range(11)) == ["00001110000", "11111111111"]


@pytest.mark.parametrize("names", [("7", "7.0"), ("007", "7"), ("M\u00fcller", "Mu\u0308ller")])
def test_one_name_in_two_spellings_is_one_device(saved, names):
    file = saved(HEAD + "0,{},0,0\n4,{},8,0\n".format(*names))
    assert TracePaths(file, MovementTrace(), 1).at(1.0)[0].tolist() == [[2, 0]]


def test_a_missing_regular_row_is_a_gap_and_uneven_rows_are_joined(saved):
    times = {0: [0, 1, 2, 4, 5, 6, 7, 8], 1: [0, 0.5, 2, 8]}
    file = saved(HEAD + "".join(f"{t},{device},{t},9\n" for device in times for t in times[device]))
    every = np.arange(0, 8.1, 1)
    assert presence(TracePaths(file, MovementTrace(), 2), every) == ["111011111", "111111111"]
    chosen = TracePaths(file, MovementTrace(max_step_s=2), 2)
    assert presence(chosen, every) == ["111111111", "111000001"]


def test_a_clock_that_adds_up_tenths_meets_the_rows(saved):
    file = saved(HEAD + "0,0,0,0\n0.3,0,1,0\n0.8,1,0,0\n0.9,1,1,0\n")
    clock = np.cumsum([0] + [0.1] * 9)
    assert presence(TracePaths(file, MovementTrace(), 2), clock) == ["1111000000", "0000000011"]


def test_a_trace_can_start_late_and_repeat(saved):
    paths = TracePaths(saved(TABLE), MovementTrace(start_s=105, repeat=True), 2)
    assert paths.at(20.0)[0].tolist() == paths.at(0.0)[0].tolist() == [[70.5, 0], [15, 70]]
    assert paths.at(20.0)[1].tolist() == [40, 100]


def test_availability_is_the_union_of_a_devices_intervals(saved):
    file = saved("device,start_s,end_s\n1,6,inf\n1,1,3\n1,2,4\n")
    assert presence(Availability(file, MovementTrace(), 2, None), range(8)) == [
        "00000000",
        "01110011",
    ]


def test_availability_has_the_names_and_times_of_the_paths(saved):
    paths = TracePaths(saved(TABLE), MovementTrace(), 2)
    file = saved("device,start_s,end_s\ncar10,102,104\n", "on.csv")
    assert presence(Availability(file, MovementTrace(), 2, paths), range(5)) == ["00000", "00110"]
    with pytest.raises(UserError, match=r"line 2: mobility\.trace_file has no device of this name"):
        Availability(saved("device,start_s,end_s\nbus,102,104\n"), MovementTrace(), 2, paths)


def test_availability_knows_the_vehicles_of_a_numbered_sumo_flow(saved):
    flow = SUMO.replace("car10", "7.0").replace("car2", "7.1")
    paths = TracePaths(saved(flow, "a.xml"), MovementTrace(), 2)
    file = saved("device,start_s,end_s\n7.0,102,104\n", "on.csv")
    assert presence(Availability(file, MovementTrace(), 2, paths), range(5)) == ["00110", "00000"]


@pytest.mark.parametrize(
    ("text", "name", "problem"),
    [
        (TABLE + "107,bus,0,0\n", "a.csv", "it has 3 devices"),
        (TABLE + "106,car2,1,1\n", "a.csv", "line 5: this device is in another place"),
        (TABLE + "107,car2,,1\n", "a.csv", "line 6: a time or a position is missing"),
        (TABLE + "107,,1,1\n", "a.csv", "line 6: the device is missing"),
        (TABLE.replace("x_m", "east"), "a.csv", "no column 'x_m'"),
        (HEAD + "0,0,5,5\n0,1,7,7\n", "a.csv", "network.positions_m"),
        (SUMO[:-30], "a.xml", "cannot read it as XML"),
        (SUMO.replace('x="30"', ""), "a.xml", "line 7: a timestep needs"),
        ("<net/>", "a.xml", "no vehicles"),
        (
            SUMO.replace('x="', 'x="13.0').replace('y="', 'y="52.0').replace("0.5", ""),
            "a.xml",
            "geo",
        ),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(saved, text, name, problem):
    with pytest.raises(UserError, match=problem):
        TracePaths(saved(text, name), MovementTrace(), 2)


@pytest.fixture
def traced(saved):
    on = saved("device,start_s,end_s\ncar2,0,200\ncar10,103,200\n", "on.csv")
    files = {"mobility.trace_file": str(saved(TABLE)), "mobility.availability_file": str(on)}
    return files | {"network.devices": 2, "rounds": 11}


def test_a_run_follows_its_files_and_takes_them_along(radio, run, traced, tmp_path):
    first = radio(traced)
    rows = first.devices.query("device == 1")
    assert rows.x_m.tolist() == pytest.approx(3 * np.arange(11))
    assert (rows.status == "offline").tolist() == [True] * 3 + [False] * 8
    for file in tmp_path.glob("*.csv"):
        file.unlink()
    again = run(first.path.rename(tmp_path / "moved"))
    pd.testing.assert_frame_equal(again.devices, windflower.load(tmp_path / "moved").devices)


def test_a_trace_that_is_too_short_is_refused_before_the_run(radio, traced, tmp_path):
    with pytest.raises(UserError, match="covers 10 s of the run, which needs at least 11 s"):
        radio(traced | {"rounds": 12})
    assert not list(tmp_path.glob("run-*/devices.csv"))


def test_a_trace_of_devices_that_stand_still_changes_nothing(radio, saved):
    file = saved(HEAD + "0,0,200,0\n99,0,200,0\n0,1,0,300\n99,1,0,300\n")
    keys = {"network.devices": 2, "rounds": 20, "network.shadowing_db": 6}
    traced = radio(keys | {"mobility.trace_file": str(file)}).devices
    still = radio(keys | {"network.positions_m": [[200, 0], [0, 300]]}).devices
    pd.testing.assert_frame_equal(traced[still.columns], still, check_exact=True)
