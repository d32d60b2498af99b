"""dynamax in double precision, with our sigma points, and asked for no more than the likelihood."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM, UKFHyperParams, extended_kalman_filter, unscented_kalman_filter

from benchmarks.workers.nonlinear_systems import System, cases, point
from benchmarks.workers.problem import best_seconds, report

jax.config.update("jax_enable_x64", True)


def log_likelihood(system: System, method: str, y: Any, parameters: list[Any]) -> Any:
    (theta, q, r), m = parameters, len(system.start)
    model = ParamsNLGSSM(
        initial_mean=jnp.asarray(system.start),
        initial_covariance=0.1 * jnp.eye(m),
        dynamics_function=partial(system.transition, jnp, theta),
        dynamics_covariance=jnp.diag(jnp.exp(q)),
        emission_function=partial(system.observation, jnp, theta),
        emission_covariance=jnp.diag(jnp.exp(r)),
    )
    if method == "extended":
        return extended_kalman_filter(model, y, output_fields=[]).marginal_loglik
    return unscented_kalman_filter(model, y, UKFHyperParams(1.0, 0, max(3 - m, 0)), output_fields=[]).marginal_loglik


for system, method, y in cases():
    function = jax.jit(jax.value_and_grad(partial(log_likelihood, system, method, jnp.asarray(y))))
    at = list(map(jnp.asarray, point(system)))
    report(best_seconds(lambda f=function, x=at: jax.block_until_ready(f(x))), function(at)[0])
