"""Devices on air a round, against an independent prototype's means over 1,000 placements."""

import pytest

import windflower

FOUR = {"network.base_stations": 4}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [10.0, 9.99, 6.48, 2.11]),
        pytest.param(
            {"policy.scheduler": "round-robin"}, [5.0, 5.0, 4.22, 1.43], marks=pytest.mark.slow
        ),
        pytest.param(FOUR, [10.0, 10.0, 9.93, 6.56], marks=pytest.mark.slow),
        pytest.param(
            FOUR | {"policy.association": "random"}, [10.0, 8.6, 4.33, 1.73], marks=pytest.mark.slow
        ),
    ],
    ids=["usem", "round robin", "four strongest", "four random"],
)
def test_the_radio_alone_schedules_as_many_as_expected(tmp_path, changes, expected):
    key, alone = "link.sinr_threshold_db", changes | {"task.model": "none"}
    results = windflower.sweep(
        set=alone, vary={key: [5, 20, 30, 40]}, seeds=30, out=tmp_path, jobs=1, report=False
    )
    scheduled = results.groupby(key).mean_scheduled
    assert ((scheduled.mean() - expected).abs() <= 3 * scheduled.sem() + 0.01).all()
