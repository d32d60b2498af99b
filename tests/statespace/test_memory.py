"""The kernel's own memory on long series. `make bench` measures the whole process, and the time."""

import tracemalloc

import numpy as np
import pytest

from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.kalman import log_likelihood
from tests.statespace import dense


@pytest.mark.parametrize(("m", "n"), [(4, 1_000_000), (50, 20_000)])
def test_the_tape_does_not_grow_with_the_series(m, n):
    inputs = dense.random_inputs(np.random.default_rng(0), m, 1, n, gaps=0.1)
    log_likelihood.native((fixed_size(m),))
    tracemalloc.start()
    value, *_ = log_likelihood(*inputs, static=(fixed_size(m),), wanted=tuple(range(9)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The lower bound shows that the kernel's allocations are seen at all.
    assert np.isfinite(value) and 16e6 < peak < 40e6
