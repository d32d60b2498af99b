"""dynamax in double precision, by two routes: JAX's gradient of its filter, and Fisher's identity on its smoother."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model.inference import hmm_filter, hmm_smoother

from benchmarks.workers.problem import best_seconds
from benchmarks.workers.regimes import problems, report

jax.config.update("jax_enable_x64", True)


def arguments(parameters: Any, allowed: Any, y: Any) -> tuple[Any, ...]:
    initial, logits, means, log_sds = parameters
    weights, logs = jnp.exp(logits) * allowed, jax.scipy.stats.norm.logpdf(y[:, None], means, jnp.exp(log_sds))
    return jax.nn.softmax(initial), weights / weights.sum(-1, keepdims=True), logs


def through_filter(parameters: Any, *data: Any) -> Any:
    return jax.value_and_grad(lambda x: hmm_filter(*arguments(x, *data)).marginal_loglik)(parameters)


def through_smoother(parameters: Any, *data: Any) -> Any:
    (initial, transition, logs), pullback = jax.vjp(lambda x: arguments(x, *data), parameters)
    found = hmm_smoother(initial, transition, logs)
    # One product gives the transition's gradient, and is quicker than dynamax's own sum, which JAX drops as unused.
    pairs = found.filtered_probs[:-1].T @ (found.smoothed_probs / found.predicted_probs)[1:]
    return found.marginal_loglik, pullback((found.smoothed_probs[0] / initial, pairs, found.smoothed_probs))[0]


for problem in problems():
    inputs = jax.tree.map(jnp.asarray, tuple(problem))
    calls = {route.__name__: partial(jax.jit(route), *inputs) for route in (through_filter, through_smoother)}
    seconds = {name: best_seconds(lambda call=call: jax.block_until_ready(call())) for name, call in calls.items()}
    value, gradient = calls[best := min(seconds, key=seconds.__getitem__)]()
    report(seconds[best], value, np.concatenate([np.ravel(x) for x in gradient]), route=best.removeprefix("through_"))
