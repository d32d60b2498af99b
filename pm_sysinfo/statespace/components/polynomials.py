"""Kernels from lag polynomials to the matrices of a system, with their adjoints.

An autoregressive polynomial is 1 − ar₁L − ar₂L² − …, and a moving-average one is 1 + ma₁L + ma₂L² + ….
A ``template`` holds the entries of the transition that are constant, and gives the number of states.
"""

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.native import hot, inlined, routine


@inlined
def _coefficient(lags: Array, sign: float, k: int) -> float:
    return sign * lags[k - 1] if k else 1.0


@routine
def _product(plain: Array, seasonal: Array, sign: float, period: int, states: int) -> Array:
    """The coefficients of L⁰ to Lᵐ in (1 ± plain(L)) (1 ± seasonal(L^period))."""
    product = np.zeros(states + 1)
    for i in range(len(plain) + 1):
        for j in range(len(seasonal) + 1):
            product[i + j * period] += _coefficient(plain, sign, i) * _coefficient(seasonal, sign, j)
    return product


@hot
def _product_back(
    bar: Array, plain: Array, seasonal: Array, sign: float, period: int, plain_bar: Array, seasonal_bar: Array
) -> None:
    for i in range(len(plain) + 1):
        for j in range(len(seasonal) + 1):
            if i:
                plain_bar[i - 1] += sign * bar[i + j * period] * _coefficient(seasonal, sign, j)
            if j:
                seasonal_bar[j - 1] += sign * bar[i + j * period] * _coefficient(plain, sign, i)


@inlined
def _shock(ma: Array, d: int, i: int) -> float:
    """How much of a shock state i gets."""
    return ma[i] if i < d or d == 0 else 1.0 if i == d else 0.0


@array_kernel("(p),(P),(q),(Q),(),(2),(m,m),(m,m),(m,m),(m,m),(m,m)->(p),(P),(q),(Q),()")
def _arima_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    plain_ar, seasonal_ar, plain_ma, seasonal_ma, sigma, orders, template, _, _, transition_bar, cov_bar = inputs
    m, period, d, size = len(template), int(orders[0]), int(orders[1]), sigma[()]
    ar, ma = _product(plain_ar, seasonal_ar, -1.0, period, m), _product(plain_ma, seasonal_ma, 1.0, period, m)
    ar_bar, ma_bar, variance_bar = np.zeros(m + 1), np.zeros(m + 1), 0.0
    for i in range(m):
        shock_bar = 0.0
        for j in range(m):
            shock_bar += size * abs(size) * (cov_bar[i, j] + cov_bar[j, i]) * _shock(ma, d, j)
            variance_bar += cov_bar[i, j] * _shock(ma, d, i) * _shock(ma, d, j)
        if d == 0:
            ar_bar[i + 1] -= transition_bar[i, 0]
        else:
            for j in range(d, m):
                shock_bar -= transition_bar[i, j] * ar[j - d + 1]
                ar_bar[j - d + 1] -= transition_bar[i, j] * _shock(ma, d, i)
        ma_bar[i] = shock_bar if i < d or d == 0 else transition_bar[d - 1, i]
    _product_back(ar_bar, plain_ar, seasonal_ar, -1.0, period, outputs[0], outputs[1])
    _product_back(ma_bar, plain_ma, seasonal_ma, 1.0, period, outputs[2], outputs[3])
    outputs[4][()] = 2 * abs(size) * variance_bar


@array_kernel("(p),(P),(q),(Q),(),(2),(m,m)->(m,m),(m,m)", constants=(5, 6), pullback=_arima_pullback)
def arima_matrices(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """(ar, seasonal ar, ma, seasonal ma, sigma, (period, d), template) to the transition and process covariance.

    With d = 0 unit roots this is Harvey's form. Otherwise the first d states are Harvey's form of
    Δ(L) y = ma(L) u, and the rest are the latest values of u = shock / ar(L), which is stationary. That takes
    no more states than the polynomials' degrees need, and no parameter affects how the first d reach y.
    """
    plain_ar, seasonal_ar, plain_ma, seasonal_ma, sigma, orders, template = inputs
    transition, cov = outputs
    m, period, d, size = len(template), int(orders[0]), int(orders[1]), sigma[()]
    ar, ma = _product(plain_ar, seasonal_ar, -1.0, period, m), _product(plain_ma, seasonal_ma, 1.0, period, m)
    for i in range(m):
        for j in range(m):
            transition[i, j] = template[i, j]
            cov[i, j] = size * abs(size) * (_shock(ma, d, i) * _shock(ma, d, j))
        if d == 0:
            transition[i, 0] -= ar[i + 1]
        else:
            for j in range(d, m):
                transition[i, j] += (ma[j] if i == d - 1 else 0.0) - _shock(ma, d, i) * ar[j - d + 1]


@routine
def _stacked_shocks(ma: Array, cov: Array, transposed: bool) -> tuple[Array, Array]:
    """R = [I; ma₁; ma₂; …], and R times ``cov`` or its transpose."""
    k = len(cov)
    stacked, product = np.zeros(((len(ma) + 1) * k, k)), np.zeros(((len(ma) + 1) * k, k))
    for i in range(len(stacked)):
        for a in range(k):
            stacked[i, a] = ma[i // k - 1, i % k, a] if i >= k else 1.0 if i == a else 0.0
            for b in range(k if stacked[i, a] != 0.0 else 0):
                product[i, b] += stacked[i, a] * (cov[b, a] if transposed else cov[a, b])
    return stacked, product


@array_kernel("(p,k,k),(q,k,k),(k,k),(m,m),(m,m),(m,m),(m,m),(m,m)->(p,k,k),(q,k,k),(k,k)")
def _varma_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    ar, ma, cov, _, _, _, transition_bar, process_bar = inputs
    ar_bar, ma_bar, cov_bar = outputs
    k = len(cov)
    for i in range(len(ar) * k):
        for a in range(k):
            ar_bar[i // k, i % k, a] = transition_bar[i, a]
    (stacked, product), (_, mirrored) = _stacked_shocks(ma, cov, False), _stacked_shocks(ma, cov, True)
    for i in range(len(stacked)):
        for a in range(k):
            stacked_bar, pulled = 0.0, 0.0
            for j in range(len(stacked)):
                stacked_bar += process_bar[i, j] * mirrored[j, a] + process_bar[j, i] * product[j, a]
                pulled += process_bar[i, j] * stacked[j, a]
            for b in range(k):
                cov_bar[b, a] += stacked[i, b] * pulled
            if i >= k:
                ma_bar[i // k - 1, i % k, a] = stacked_bar


@array_kernel("(p,k,k),(q,k,k),(k,k),(m,m)->(m,m),(m,m)", constants=(3,), pullback=_varma_pullback)
def varma_matrices(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """(ar, ma, cov, template) to the transition and process covariance of Harvey's form, in blocks of k."""
    ar, ma, cov, template = inputs
    transition, process_cov = outputs
    k = len(cov)
    for i in range(len(template)):
        for j in range(len(template)):
            transition[i, j] = ar[i // k, i % k, j] if j < k and i < len(ar) * k else template[i, j]
    stacked, product = _stacked_shocks(ma, cov, False)
    for i in range(len(stacked)):
        for j in range(len(stacked)):
            for a in range(k):
                process_cov[i, j] += product[i, a] * stacked[j, a]
