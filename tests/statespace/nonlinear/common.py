"""Plain NumPy filters to test against, and a way to evaluate a model."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm


def compiled(model):
    """From a flat vector to the data's log likelihood and its gradient."""
    function = model.compile_fn([model.datalogp, model.dlogp(jacobian=False)], mode="FAST_COMPILE")
    (name,) = model.initial_point()
    return lambda x: function({name: np.asarray(x, dtype=float)})


def loglik(model):
    return model.datalogp.eval(mode="FAST_COMPILE")


def differences(function, x, step=1e-5):
    return np.array([function(x + d) - function(x - d) for d in step * np.eye(len(x))]) / (2 * step)


def _transform(function, mean, cov, method):
    m = len(mean)
    if method == "extended":
        jacobian = np.array([function(mean + 1e-30j * d).imag * 1e30 for d in np.eye(m)]).T
        return function(mean), jacobian @ cov @ jacobian.T, cov @ jacobian.T
    kappa = max(3 - m, 0)
    root = np.linalg.cholesky((m + kappa) * cov).T
    offsets, weights = np.vstack([np.zeros(m), root, -root]), np.r_[kappa, np.full(2 * m, 0.5)] / (m + kappa)
    values = np.array([function(mean + d) for d in offsets])
    spread = values - weights @ values
    return weights @ values, spread.T * weights @ spread, offsets.T * weights @ spread


def gaussian_filter(f, h, q, r, mean, cov, y, method):
    """``f`` and ``h`` take the state and the step."""
    total = 0.0
    for t, row in enumerate(y):
        if (seen := ~np.isnan(row)).any():
            predicted, s, cross = _transform(lambda x, t=t: h(x, t), mean, cov, method)
            s, error = (s + r)[np.ix_(seen, seen)], (row - predicted)[seen]
            gain = cross[:, seen] @ np.linalg.inv(s)
            total += multivariate_normal(cov=s).logpdf(error)
            mean, cov = mean + gain @ error, cov - gain @ s @ gain.T
        mean, cov, _ = _transform(lambda x, t=t: f(x, t), mean, cov, method)
        cov = cov + q
    return total


def dense_filter(f, log_density, sd, initial, y, x):
    """One state on the fixed, even grid ``x``, with nothing dropped."""
    kernel, total = norm.pdf(x[:, None], f(x), sd) * (x[1] - x[0]), 0.0
    mass = norm.pdf(x, *initial) * (x[1] - x[0])
    for value in y:
        with np.errstate(divide="ignore"):
            logs = np.log(mass) + (0 if np.isnan(value) else log_density(value, x))
        total += (term := logsumexp(logs))
        mass = kernel @ np.exp(logs - term)
    return total
