"""Series as people have them give the same answer as clean ones."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pm_sysinfo as psi
from pm_sysinfo.statespace import kalman_smoother

N, LEFT_OUT = 30, [3, 4, 11, 20]
Y = np.random.default_rng(0).normal(size=N).cumsum()
GAPS = np.where(np.isin(np.arange(N), LEFT_OUT), np.nan, Y)
SYSTEM = psi.Level(1) + psi.Noise(0.5)


def dates(freq, start="2021-01-01", **kwargs):
    return pd.DatetimeIndex(pd.date_range(start, periods=N, freq=freq, **kwargs), freq=None)


INDEXES = {
    "years": pd.Index(range(1950, 1950 + N)),
    "decades": pd.Index(range(1700, 1700 + 10 * N, 10)),
    "named steps": pd.Index(range(N), name="t"),
    "float years": pd.Index(np.arange(1950.0, 1950 + N)),
    "rounded months": pd.Index((1950 + np.arange(N) / 12).round(3)),
    "years as text": pd.Index([str(year) for year in range(1950, 1950 + N)]),
    "nullable years": pd.Index(range(1950, 1950 + N), dtype="Int64"),
    "ISO text": dates("D").strftime("%Y-%m-%d"),
    "months as text": dates("MS").strftime("%Y-%m"),
    "date objects": pd.Index(dates("D").date),
    "quarters": pd.period_range("2001Q1", periods=N, freq="Q"),
    "durations": pd.to_timedelta(np.arange(N) * 90, unit="s"),
    "mid-month": dates("MS") + pd.Timedelta(days=14),
    "days over a clock change": dates("D", "2021-03-15", tz="Europe/Paris"),
    "hours over a clock change": dates("h", "2021-10-30 12:00", tz="Europe/Paris"),
    **{freq: dates(freq) for freq in ("D", "B", "W", "4W", "MS", "ME", "BME", "QS", "QE", "YS", "YE", "15min")},
}


@pytest.mark.parametrize("kind", INDEXES)
def test_left_out_rows_are_gaps_and_order_does_not_matter(kind):
    series = pd.Series(Y, INDEXES[kind])
    for rows, clean in ((series, Y), (series.drop(series.index[LEFT_OUT]), GAPS)):
        expected = kalman_smoother(SYSTEM, clean)
        for data in (rows, rows[::-1], rows.sample(frac=1, random_state=0).to_frame()):
            result = kalman_smoother(SYSTEM, data)
            assert_allclose(result.smoothed_mean, expected.smoothed_mean)
            assert len(result.index) == N and result.index.is_monotonic_increasing


@pytest.mark.parametrize("kind", ["years", "quarters", "D", "B", "MS", "ME", "YE", "days over a clock change"])
def test_left_out_rows_get_their_labels_back(kind):
    index = INDEXES[kind]
    assert kalman_smoother(SYSTEM, pd.Series(Y, index).drop(index[LEFT_OUT])).index.equals(index)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([1990, 1992, 1995, 2009]),
        pd.to_datetime(["1990-01-01", "1990-03-01", "1990-06-01", "1991-08-01"]),
        pd.period_range("2020-01-01", periods=20, freq="D")[[0, 2, 5, 19]],
    ],
)
def test_a_calendar_settles_the_step_however_sparse_the_rows(index):
    clean = np.full(20, np.nan)
    clean[[0, 2, 5, 19]] = Y[:4]
    assert kalman_smoother(SYSTEM, pd.Series(Y[:4], index)).loglik == kalman_smoother(SYSTEM, clean).loglik


@pytest.mark.parametrize(
    "data",
    [
        pd.Series(GAPS).astype("Float64"),
        pd.Series([None if np.isnan(value) else value for value in GAPS], dtype=object),
        [None if np.isnan(value) else value for value in GAPS],
        np.ma.array(np.nan_to_num(GAPS, nan=99), mask=np.isnan(GAPS)),
        xr.DataArray(Y, {"year": np.arange(1950, 1950 + N)}).drop_isel(year=LEFT_OUT),
        pd.concat([pd.Series(GAPS, dates("MS")), pd.Series(np.nan, pd.DatetimeIndex([pd.NaT] * 2))]),
    ],
)
def test_every_spelling_of_a_gap(data):
    assert kalman_smoother(SYSTEM, data).loglik == kalman_smoother(SYSTEM, GAPS).loglik


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (
            pd.to_datetime(["2020-01-01 00:00", "2020-01-01 07:13", "2020-01-03 01:00", "2020-01-09 00:01"]),
            "ContinuousSystem",
        ),
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-19", "2020-03-04"]), "irregular"),
        ([0.0, 0.7, 1.1, 2.9], "irregular"),
        ([2001, 2002, 2002, 2003], "2002 appears more than once"),
        ([2001, np.nan, 2002, 2003], "Row 1 has a value but no time"),
        ([0, 1, 3, 4], "old row numbers"),
        ([3, 2, 1, 0], "old row numbers"),
        (pd.Index([202011, 202012, 202101, 202102], name="month"), "look like dates"),
        (["01/02/2020", "01/03/2020", "01/04/2020", "01/05/2020"], "not plainly times"),
        (pd.MultiIndex.from_product([[2020, 2021], [1, 2]]), "parts of one date"),
        (pd.Index([0, 1, 2, 10**9], name="t"), "the limit is"),
    ],
)
def test_unclear_times_are_refused(index, message):
    with pytest.raises(ValueError, match=message):
        kalman_smoother(SYSTEM, pd.Series([1.0, 2, 3, 4], index))


def test_a_column_of_text_or_dates_is_named():
    for column in (["1,5", "2"], pd.to_datetime(["2020-01-01", "2020-01-02"])):
        with pytest.raises(ValueError, match="column 'when' holds text or dates"):
            kalman_smoother(SYSTEM, pd.DataFrame({"when": column, "y": [1, 2]}))


def test_time_varying_arrays_follow_their_rows():
    x = np.random.default_rng(1).normal(size=N)
    table = pd.DataFrame({"x": x, "y": Y}, INDEXES["MS"])

    def system(x, name="observation"):
        arguments = {"transition": 1, "observation": 1, "process_cov": 1, "observation_cov": 1} | {name: x}
        return psi.LinearSystem(**arguments, initial=(0, 1), time_varying=name)

    shuffled = table.sample(frac=1, random_state=0)
    sparse = shuffled.drop(table.index[LEFT_OUT])
    expected = kalman_smoother(system(x), GAPS).loglik
    assert kalman_smoother(system(sparse.x), sparse.y).loglik == expected
    assert kalman_smoother(system(x), sparse.y).loglik == expected
    assert (
        kalman_smoother(system(shuffled.x, "transition"), shuffled.y).loglik
        == kalman_smoother(system(x, "transition"), Y).loglik
    )
    assert kalman_smoother(system(table.x[::-1]), sparse.y).loglik == expected
    with pytest.raises(ValueError, match="26 time steps, but the data have 30, counting those left out"):
        kalman_smoother(system(sparse.x.to_numpy(), "transition"), sparse.y)
    with pytest.raises(ValueError, match="transition has no row for 2021-04-01"):
        kalman_smoother(system(sparse.x, "transition"), sparse.y)


def test_a_model_keeps_the_users_rows():
    series = pd.Series(Y, INDEXES["years"]).drop(1950 + np.array(LEFT_OUT)).sample(frac=1, random_state=0)
    drift = psi.LinearSystem(1, 1, 1e-8, 1e-8, (1950, 0), state_offset=1)
    with pm.Model(coords={"year": series.index}) as model:
        psi.StateSpace("y", SYSTEM, observed=series, dims="year")
        clock = psi.StateSpace("clock", drift, observed=series, dims="year")
    assert model.logp(model["y"]).eval() == pytest.approx(kalman_smoother(SYSTEM, GAPS).loglik)
    assert_allclose(pm.draw(clock, random_seed=0), series.index, atol=0.01)
