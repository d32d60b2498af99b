import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from pm_sysinfo.core.arrays import UNCOMPILED
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.hmm.kernels import TAPE, log_likelihood, state_paths, state_probabilities, walk
from pm_sysinfo.statespace.hmm.stationary import stationary_law
from tests.statespace.hmm.paths import Paths

STEPS = {1: 5, 2: 8, 3: 6, 4: 5, 5: 5, 11: 4}
KINDS = ["plain", "varying", "gaps", "sharp", "sparse", "sparse sharp", "sparse sharp varying gaps"]


def problem(states, kind):
    rng, steps = np.random.default_rng([states, len(kind)]), STEPS[states]
    initial = rng.dirichlet(np.ones(states))
    transition = rng.dirichlet(np.ones(states), (steps if "varying" in kind else 1, states))
    if "sparse" in kind:
        transition = np.triu(transition) / np.triu(transition).sum(-1, keepdims=True)
    logs, seen = rng.normal(size=(steps, states)) * (2000 if "sharp" in kind else 2), np.ones(steps)
    if "gaps" in kind:
        seen[[1, -1]], logs[[1, -1]] = 0, np.nan
    return initial, transition, logs, seen


def value_and_gradients(initial, *rest):
    return log_likelihood(initial, *rest, static=(fixed_size(len(initial)),), wanted=(0, 1, 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("states", STEPS)
def test_everything_matches_enumeration(states, kind):
    initial, transition, logs, seen = inputs = problem(states, kind)
    logs, time = np.nan_to_num(logs), np.arange(len(seen))[:, None]
    exact = Paths(initial, transition, logs)
    value, initial_bar, transition_bar, logs_bar = value_and_gradients(*inputs)
    assert_allclose(value, exact.loglik, rtol=1e-13)
    assert_allclose(initial * initial_bar, exact.smoothed[0], atol=1e-10)
    assert_allclose(logs_bar, exact.smoothed * seen[:, None], atol=1e-10)
    pairs = exact.pairs[: np.flatnonzero(seen)[-1]]
    pairs = np.pad(pairs, [(0, len(seen) - len(pairs)), (0, 0), (0, 0)]) if "varying" in kind else pairs.sum(0)[None]
    assert_allclose(transition * transition_bar, pairs, atol=1e-10)

    filtered, smoothed, predictive, left_out = state_probabilities(*inputs)
    assert_allclose(smoothed, exact.smoothed, atol=1e-10)
    for t in range(len(seen)):
        early = Paths(initial, transition, logs * (time <= t))
        assert_allclose(filtered[t], early.smoothed[t], atol=1e-10)
        assert_allclose(predictive[: t + 1].sum(), early.loglik, atol=1e-10)
        assert_allclose(left_out[t], exact.loglik - Paths(initial, transition, logs * (time != t)).loglik, atol=1e-10)
    end = np.flatnonzero(seen)[-1] + 1
    assert_array_equal(state_paths(*inputs, seen / 2)[1][:end], Paths(initial, transition[:end], logs[:end]).likeliest)


@pytest.mark.parametrize("states", [2, 3, 9])
def test_a_long_series_is_rescaled_without_loss(states):
    rng = np.random.default_rng(states)
    initial, transition = rng.dirichlet(np.ones(states)), rng.dirichlet(np.full(states, 0.2), (1, states))
    logs = 8 * rng.normal(size=(1500, states))
    weights = np.log(initial) + logs[0]
    for step in logs[1:]:
        weights = np.logaddexp.reduce(weights[:, None] + np.log(transition[0])) + step
    value, _, transition_bar, logs_bar = value_and_gradients(initial, transition, logs, np.ones(1500))
    assert_allclose(value, logsumexp(weights), rtol=1e-13)
    assert_allclose(logs_bar, state_probabilities(initial, transition, logs, np.ones(1500))[1], atol=1e-10)
    assert_allclose((transition * transition_bar)[0].sum(1), logs_bar[:-1].sum(0), rtol=1e-10)


@pytest.mark.parametrize("varying", [False, True])
def test_a_series_longer_than_the_tape(varying):
    rng, steps = np.random.default_rng(0), 2 * TAPE // 8 + 5
    initial, transition = rng.dirichlet(np.ones(5)), rng.dirichlet(np.ones(5), (steps if varying else 1, 5))
    inputs = initial, transition, rng.normal(size=(steps, 5)), np.ones(steps)
    value, initial_bar, transition_bar, logs_bar = value_and_gradients(*inputs)
    _, smoothed, predictive, _ = state_probabilities(*inputs)
    leaving = (transition * transition_bar).sum(-1)
    assert_allclose(value, predictive.sum(), rtol=1e-12)
    assert_allclose(np.r_[[initial * initial_bar], logs_bar], np.r_[smoothed[:1], smoothed], atol=1e-9)
    assert_allclose(leaving[:-1] if varying else leaving[0], smoothed[:-1] if varying else smoothed[:-1].sum(0), 1e-8)


@pytest.mark.parametrize("lead", [100, 225, 235, 270, 300, 740, 5000])
@pytest.mark.parametrize("leak", [0.0, 1e-305])
def test_a_state_comes_back_from_below_the_smallest_float(lead, leak):
    """The data favour state 0 by ``lead`` nats, and then state 1 by one more. No path of note changes state."""
    logs = np.r_[np.tile([0.0, -1.0], (lead, 1)), np.tile([-1.0, 0.0], (lead + 1, 1))]
    inputs = np.full(2, 0.5), np.array([[[1, 0], [leak, 1.0]]]), logs, np.ones(len(logs))
    value, _, transition_bar, logs_bar = value_and_gradients(*inputs)
    assert_allclose(value, np.log(0.5) - lead + np.log1p(np.exp(-1)), rtol=1e-13)
    assert_allclose(logs_bar[:, 1], 1 / (1 + np.exp(-1)), rtol=1e-9)
    assert np.isfinite(transition_bar).all()
    assert_array_equal(state_paths(*inputs, inputs[3] / 2), 1)


def test_invalid_inputs_have_no_density():
    good = problem(2, "plain")
    for position, place, bad in [
        (0, 0, 2),
        (1, (0, 1), [1.5, -0.5]),
        (1, 0, np.nan),
        (2, 3, -np.inf),
        (2, (3, 1), np.nan),
    ]:
        inputs = [x.copy() for x in good]
        inputs[position][place] = bad
        assert value_and_gradients(*inputs)[0] == -np.inf
        assert np.isnan(state_probabilities(*inputs)[1]).all()
    unreachable = [1.0, 0.0], np.eye(2)[None], [[0, 0], [-np.inf, 0]], np.ones(2)
    assert value_and_gradients(*unreachable)[0] == -np.inf


def test_paths_are_drawn_jointly():
    initial, transition, logs, seen = problem(3, "sparse varying gaps")
    uniforms = np.random.default_rng(0).random((4000, len(seen)))
    drawn = state_paths(initial, transition, logs, seen, uniforms)[0], walk(initial, transition, uniforms)[0]
    for paths, data in zip(drawn, [np.nan_to_num(logs), np.zeros_like(logs)], strict=True):
        visits, pairs = np.eye(3)[paths.astype(int)], Paths(initial, transition, data).pairs
        found = np.einsum("pti,ptj->tij", visits[:, :-1], visits[:, 1:]) / 4000
        assert (abs(found - pairs) <= 4.5 * np.sqrt(pairs * (1 - pairs) / 4000) + (pairs > 0) / 4000).all()


def test_the_stationary_law():
    assert_allclose(stationary_law([[1, 1e-200], [3e-200, 1]])[0], [0.75, 0.25], rtol=1e-15)
    assert_allclose(stationary_law([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])[0], [0, 0, 1])
    assert np.isnan(stationary_law(np.eye(3))[0]).all()

    rng = np.random.default_rng(0)
    logits, weights, x = rng.normal(size=(5, 5)), rng.normal(size=5), pt.dmatrix()
    chain = pt.special.softmax(x, axis=-1)
    solved = pt.linalg.solve((np.eye(5) - chain + 1).T, np.ones(5))
    outputs = [(law, pt.grad(law @ weights, x)) for law in (apply(stationary_law, chain)[0], solved)]
    for ours, theirs in zip(*(pytensor.function([x], o, mode=UNCOMPILED)(logits) for o in outputs), strict=True):
        assert_allclose(ours, theirs, atol=1e-14)
