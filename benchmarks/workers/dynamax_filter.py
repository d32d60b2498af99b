"""dynamax in double precision. It takes no NaN, so a gap is a zero loading on a unit noise that reads zero."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

from benchmarks.workers.problem import Problem, best_seconds, problems, report

jax.config.update("jax_enable_x64", True)


def log_likelihood(problem: Problem, parameters: tuple[Any, ...]) -> Any:
    t, z, q, h = parameters
    q, h, seen = q @ q.T, h @ h.T, ~np.isnan(problem.y)
    if problem.kind == "varying":  # Its transition t leads into step t, and ours out of it.
        t, z = t + np.roll(problem.transition_drift, 1, axis=0), z + problem.observation_drift
    if problem.kind == "gaps":
        z, h = z * seen[:, :, None], jnp.where(seen[:, :, None] & seen[:, None, :], h, np.eye(len(h)))
    system = make_lgssm_params(jnp.zeros(len(q)), problem.initial_cov, t, q, z, h)
    value = lgssm_filter(system, jnp.asarray(np.nan_to_num(problem.y))).marginal_loglik
    return value + (~seen).sum() * np.log(2 * np.pi) / 2


for problem in problems():
    function = jax.jit(jax.value_and_grad(partial(log_likelihood, problem)))
    point = tuple(map(jnp.asarray, problem.parameters))
    report(best_seconds(lambda f=function, x=point: jax.block_until_ready(f(x))), function(point)[0])
