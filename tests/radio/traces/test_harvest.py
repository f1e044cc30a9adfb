from datetime import datetime, timedelta
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from windflower.core.errors import UserError
from windflower.radio.traces.harvest import read_harvest
from windflower.radio.traces.settings import HarvestTrace

PANEL = {"area_cm2": 100, "efficiency": 0.2}  # 0.002 W for each W/m2


@pytest.fixture(scope="module")
def harvest(tmp_path_factory):
    path = tmp_path_factory.mktemp("harvest") / "trace.csv"

    def harvest(text, rounds, period_s=1.0, devices=1, **keys):
        path.write_text(text, encoding="utf-8")
        trace = HarvestTrace.check(keys)
        source = read_harvest(path, trace, rounds=rounds, devices=devices, period_s=period_s)
        joules = np.array([source.over(round * period_s, period_s) for round in range(rounds)])
        assert joules.shape == (rounds, devices)
        return joules[:, 0] if devices == 1 else joules

    return harvest


def timed(times, values, header="time_s,power_w"):
    return "\n".join([header, *(f"{t},{v}" for t, v in zip(times, values, strict=True))])


def test_joules_per_round_come_back_digit_for_digit(harvest):
    text = "round,a,b\n1,0.1,7\n2,1e-9,0.3\n3,5,6\n"
    assert harvest(text, 2, 0.7, devices=2).tolist() == [[0.1, 7], [1e-9, 0.3]]
    assert harvest("e\n1\n2\n", 3, devices=2, repeat=True).tolist() == [[1, 1], [2, 2], [1, 1]]


def test_numbered_columns_go_to_devices_in_the_order_of_their_numbers(harvest):
    assert harvest("d10,d8,note,d9\n3,1,sun,2\n", 1, devices=3).tolist() == [[1, 2, 3]]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.floats(-5, 1000)), min_size=2, max_size=10),
    st.integers(1, 300),
    st.integers(0, 500),
    st.sampled_from(["start", "end"]),
)
def test_harvest_is_the_integral_in_exact_arithmetic(harvest, rows, period, start, stamp):
    """Times are whole tenths of a second, so the reference adds the trace up tenth by tenth."""
    steps, watts = [step for step, _ in rows[1:]], [power for _, power in rows]
    usual = sorted(steps)[(len(steps) - 1) // 2]
    ticks = []
    for step, power in zip(steps, watts if stamp == "start" else watts[1:], strict=False):
        held = [max(power, 0)] * (usual if step > 5 * usual else step)
        gap = [0] * (step - len(held))
        ticks += held + gap if stamp == "start" else gap + held
    if stamp == "start":
        ticks = ticks + [max(watts[-1], 0)] * usual
    else:
        ticks = [max(watts[0], 0)] * usual + ticks
    expected = [
        float(sum(Fraction(ticks[(start + n * period + t) % len(ticks)]) for t in range(period)))
        / 10
        for n in range(5)
    ]
    text = timed(np.cumsum([7, *steps]) / 10, watts)
    keys = {"start_s": start / 10, "stamp": stamp, "repeat": True, "gaps": "zero"}
    joules = harvest(text, 5, period / 10, **keys)
    np.testing.assert_allclose(joules, expected, rtol=1e-9, atol=1e-8)
    assert (joules >= 0).all()
    assert harvest(text, 2, period / 10, **keys).tolist() == joules[:2].tolist()


def test_instants_integrate_to_the_trapezoid_rule(harvest):
    times, watts = [0, 1, 3, 4, 7], [2, 5, 1, 0, 4]
    joules = harvest(timed(times, watts), 14, 0.5, stamp="instant")
    assert joules.sum() == pytest.approx(np.trapezoid(watts, times))


def test_a_weak_round_keeps_its_digits_after_strong_ones(harvest):
    joules = harvest("p\n1e9\n1e-9\n", 1, 0.5, unit="W", step_s=3600, start_s=3700)
    assert joules[0] == pytest.approx(0.5e-9, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("name", "reading", "keys", "watts"),
    [
        ("Power (mW)", 5, {}, 0.005),
        ("p [µW]", 5, {"efficiency": 0.5}, 2.5e-6),
        ("rx_dbm", -20, {}, 1e-5),
        ("GHI (W/m^2)", 800, PANEL, 1.6),
        ("x", 600, {"unit": "lux", "lumens_per_watt": 300, **PANEL}, 0.004),
        ("x", 3, {"unit": "V", "load_ohm": 30e3}, 3e-4),
        ("x", -3, {"unit": "V", "load_ohm": 30e3}, 0),
        ("u_mv", 300, {"load_ohm": 100}, 9e-4),
        ("energy_mj", 50, {}, 0.005),
    ],
)
def test_units(harvest, name, reading, keys, watts):
    assert harvest(f"{name}\n{reading}\n", 1, 2.0, step_s=10, **keys) == pytest.approx([2 * watts])


def test_each_device_has_its_own_column_start_and_harvester(harvest):
    text = "t_s,roof,yard\n0,1,10\n1,2,20\n2,3,30\n"
    keys = {"column": ["Yard", 2, "roof"], "start_s": [0, 0, 1], "efficiency": [1, 1, 0.5]}
    assert harvest(text, 2, devices=3, unit="W", **keys).tolist() == [[10, 1, 1], [20, 2, 1.5]]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        '"%B %d, %Y %H:%M"',
        "%d.%m.%Y,%H:%M",
        "%H:%M,%Y-%m-%d",
    ],
)
def test_dates_read_alike_in_every_spelling(harvest, spelling):
    times = [datetime(2024, 1, 31, 23, 58) + timedelta(minutes=n) for n in (0, 1, 3, 4)]
    header = "one,two,power_w" if ",%" in spelling else "when,power_w"
    text = timed([time.strftime(spelling) for time in times], [1, 2, 3, 4], header)
    assert harvest(text, 5, 60.0).tolist() == [60, 120, 120, 180, 240]


@pytest.mark.parametrize(
    ("times", "keys"),
    [
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00", "2024-03-31T02:00Z"], {}),
        (["2024-03-01 23:00", "2024-03-01 24:00", "2024-03-02 01:00"], {}),
        (["2024-03-01 23:00", "2024-03-02", "2024-03-02 01:00"], {}),
        (["01/02/2024 10:00", "01/02/2024 11:00", "01/02/2024 12:00"], {}),
        (
            ["01/02/2024 23:00", "02/02/2024 00:00", "02/02/2024 01:00"],
            {"time_format": "%d/%m/%Y %H:%M"},
        ),
        ([1700000000, 1700003600, 1700007200], {}),
        ([0, 60, 120], {"time_format": "min"}),
    ],
)
def test_clocks_with_hourly_rows(harvest, times, keys):
    text = timed(times, [1, 2, 3], "time,power_w")
    assert harvest(text, 3, 3600.0, **keys).tolist() == [3600, 7200, 10800]


@pytest.mark.parametrize("mark", ["", "NaN", "inf", "n/a", -9999.9, -7999, -999, 9999, 999999])
@pytest.mark.parametrize(("unit", "keys"), [("W/m2", PANEL), ("W", {"efficiency": 0.002})])
def test_missing_values_never_become_energy(harvest, mark, unit, keys):
    text = timed(range(4), [500, -3, mark, 500], "t_s,x")
    assert harvest(text, 2, unit=unit, **keys) == pytest.approx([1, 0])
    assert harvest(text, 1, unit=unit, start_s=3, **keys) == pytest.approx([1])
    assert harvest(text, 4, unit=unit, gaps="zero", **keys) == pytest.approx([1, 0, 0, 1])
    with pytest.raises(UserError, match=r"line 4: .* missing"):
        harvest(text, 4, unit=unit, start_s=3, repeat=True, **keys)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(
        [
            "a,b\n0.5,1\n2,3\n4,5\n",
            "e\n0,5\n2\n",
            "date;time;p_w\n31.01.2024;23:59;1,5\n01.02.2024;00:00;2\n",
            '"t_s","p_w"\n"1",0,1\n"2",60,2\n',
        ]
    ),
    st.lists(
        st.tuples(st.integers(0, 60), st.text(',;\t\n" .:-#e09²\x00', max_size=3)), max_size=3
    ),
)
def test_a_damaged_file_gives_energy_or_a_message(harvest, text, edits):
    for at, new in edits:
        text = text[: at % len(text)] + new + text[at % len(text) + 1 :]
    try:
        joules = harvest(text, 2, devices=2)
    except UserError as error:
        assert str(error).startswith("energy.")
    else:
        assert np.isfinite(joules).all()
        assert (joules >= 0).all()


def test_9999_among_readings_of_its_size_is_a_reading(harvest):
    assert harvest("e\n9000\n9999\n", 2).tolist() == [9000, 9999]


def test_9999_is_judged_by_its_own_column(harvest):
    text = "shade,sun\n3,9000\n9999,9999\n"
    assert harvest(text, 2, devices=2, gaps="zero").tolist() == [[3, 9000], [0, 9999]]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("e\n1\n2\n", {}, "too short: it covers 2 s, at 1 s a row, and the run needs at least 3 s"),
        ("p_w\n1\n2\n3\n", {"step_s": 1, "start_s": 0.5}, "too short: it covers 2.5 s after"),
        ("a,b,c\n1,2,3\n", {}, "3 columns of numbers .* for 2 devices"),
        ("p_w,humidity\n1,2\n", {"step_s": 9}, "energy.trace.column"),
        ("a,b\n1,2\n", {"column": ["a"]}, "1 columns for 2 devices"),
        ("round,e\n1,5\n3,5\n2,5\n", {}, "line 3: the round does not follow"),
        ("time_s,x\n0,1\n5,2\n", {}, "states no unit"),
        ("hour,x\n0,1\n1,2\n", {}, "states no unit"),
        ("a,b\n1,2 J\n1,2 J\n1,2 J\n", {}, "line 2: '2 J'"),
        ("power\n1\n2\n3\n", {}, "states no unit"),
        ("p_mw\n1\n", {"unit": "W", "step_s": 9}, "is in mW, not W"),
        ("e_kwh\n1\n2\n3\n", {}, "is in kwh"),
        ("p_w\n1\n", {}, "needs times"),
        ("x\n1\n", {"unit": "lux", "step_s": 9}, "area_cm2 and efficiency and lumens_per_watt"),
        ("e\n1\n2\n3\n", {"area_cm2": 5}, "area_cm2: has no meaning"),
        ("time,p_w\n0,1\n5,2\n", {}, "line 2: the time 0 .* has no unit"),
        (timed([0, 2, 2], [1, 1, 1]), {}, "line 4: this time is not after"),
        (timed([0, "", 2], [1, 1, 1]), {}, "line 3: this row has no time"),
        (timed([0], [1]), {}, "one row has no duration"),
        (timed([0, 1, 2, 60], [1] * 4), {"start_s": 1}, "line 5: a gap of 57 s"),
        (timed(["01/02/2024", "02/02/2024"], [1, 1]), {}, "line 3: '02/02/2024' may be"),
        (timed(["2024-02-28", "2024-02-30"], [1, 1]), {}, "line 3: cannot read the time"),
        ("a,b\n1,2\n", {"format": "tmy3"}, "not a tmy3 file"),
    ],
)
def test_mistakes_are_refused(harvest, text, keys, message):
    with pytest.raises(UserError, match=message):
        harvest(text, 3, devices=2, **keys)


# Two rows of one typical month, then two of the next, from another year.
HOURS = [(1988, 2, 28, 23), (1988, 2, 28, 24), (1975, 3, 1, 1), (1975, 3, 1, 2)]


def tmy3(values):
    top = '1,"SITE",NC,-5.0,36.1,-79.9,273\nDate (MM/DD/YYYY),Time (HH:MM),GHI (W/m^2)\n'
    rows = zip(HOURS, values, strict=True)
    return top + "".join(f"{m:02}/{d:02}/{y},{h:02}:00,{v}\n" for (y, m, d, h), v in rows)


def epw(values):
    top = "LOCATION,a,b,c,d,e,45.0,8.0,1,250\n" + "COMMENTS,x\n" * 7
    rows = zip(HOURS, values, strict=True)
    return top + "".join(
        f"{y},{m},{d},{h},0,?{',1' * 7},{v}{',1' * 21}\n" for (y, m, d, h), v in rows
    )


def nsrdb(values):
    top = "Latitude,Longitude,Time Zone,Elevation,Local Time Zone\n40.0,-105.0,-7,1600,-7\n"
    rows = zip(HOURS, values, strict=True)
    top += "Year,Month,Day,Hour,Minute,GHI\n"
    return top + "".join(f"{y},{m},{d},{h - 1},30,{v}\n" for (y, m, d, h), v in rows)


def surfrad(values, flags=(0, 0, 0, 0)):
    rows = enumerate(zip(values, flags, strict=True))
    return " Site\n 37.7 105.9 2317 m version 1\n" + "".join(
        f" 2016 1 1 1 {hour} 0 0.0 91.0 {v} {flag}{' 1.0 0' * 19}\n" for hour, (v, flag) in rows
    )


def midc(values):
    top = "DATE (MM/DD/YYYY),MST,Global (Accumulated) [kWhr/m^2],Global PSP [W/m^2]\n"
    return top + "".join(f"6/1/2023,{hour:02}:00,7,{v}\n" for hour, v in enumerate(values))


@pytest.mark.parametrize(
    ("write", "mark"),
    [(tmy3, -9900), (epw, 9999), (nsrdb, -9999), (surfrad, -9999.9), (midc, -7999)],
)
def test_weather_formats(harvest, write, mark):
    keys = {"format": write.__name__, **PANEL}
    text = "\ufeff" + write([100, 200, -4, 300]).replace("\n", "\r\n") + "\n"
    assert harvest(text, 8, 1800.0, **keys) == pytest.approx(np.repeat([360, 720, 0, 1080], 2))
    text = write([100, mark, 0, 300])
    assert harvest(text, 4, 3600.0, gaps="zero", **keys) == pytest.approx([720, 0, 0, 2160])
    with pytest.raises(UserError, match=f"line {text.count(chr(10)) - 2}: .* missing"):
        harvest(text, 4, 3600.0, **keys)


@pytest.mark.parametrize("write", [tmy3, nsrdb, midc])
def test_a_weather_table_saved_by_a_spreadsheet(harvest, write):
    text = "Title\n" + write([100.5, 200, 0, 300]).replace(",", ";").replace(".", ",").lower()
    joules = harvest(text, 4, 3600.0, format=write.__name__, **PANEL)
    assert joules == pytest.approx([723.6, 1440, 0, 2160])


def test_midc_raw_data(harvest):
    text = "Unnamed: 0,Year,DOY,MST,Global [W/m^2]\n0,2018,291,59,100\n0,2018,291,100,200\n"
    assert harvest(text, 2, 60.0, format="midc", **PANEL) == pytest.approx([12, 24])


def test_a_header_that_gives_the_order_of_a_date_settles_it(harvest):
    text = timed(["01/02/2024", "02/02/2024"], [1, 2], "Date (DD/MM/YYYY),power_w")
    assert harvest(text, 2, 86400.0).tolist() == [86400, 172800]


def test_flagged_and_absent_weather_rows_harvest_nothing(harvest):
    keys = {"gaps": "zero", **PANEL}
    flagged = surfrad([100] * 4, flags=(0, 2, 0, 0))
    assert harvest(flagged, 3, 3600.0, format="surfrad", **keys) == pytest.approx([720, 0, 720])
    absent = midc([100] * 5).replace("6/1/2023,01:00,7,100\n", "")
    assert harvest(absent, 3, 3600.0, format="midc", **keys) == pytest.approx([720, 0, 720])
