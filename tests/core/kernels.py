"""Small kernels of each form, with derivatives that are easy to write down."""

import math

from pm_sysinfo.core.kernel import array_kernel, scalar_kernel


@scalar_kernel("(n),(),(n)->()", constants=(2,))
def weighted_power(power, wanted, inputs, gradients):
    """scale Σ weight x^power"""
    x, scale, weight = inputs
    total = 0.0
    for i in range(len(x)):
        total += weight[i] * x[i] ** power
        if wanted[0]:
            gradients[0][i] += scale[()] * weight[i] * power * x[i] ** (power - 1)
    gradients[1][()] = total
    return scale[()] * total


@array_kernel("(a,b),(b),(a),(),(a),()->(a,b),(b)")
def product_pullback(inputs, outputs):
    matrix, x, _, _, y_bar, total_bar = inputs
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            outputs[0][i, j] += (y_bar[i] + total_bar[()]) * x[j]
            outputs[1][j] += (y_bar[i] + total_bar[()]) * matrix[i, j]


@array_kernel("(a,b),(b)->(a),()", pullback=product_pullback)
def product(inputs, outputs):
    """matrix x, and its sum"""
    matrix, x = inputs
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            outputs[0][i] += matrix[i, j] * x[j]
        outputs[1][()] += outputs[0][i]


@array_kernel("()->()")
def sine_third(inputs, outputs):
    outputs[0][()] = -math.cos(inputs[0][()])


@array_kernel("()->()", derivative=sine_third)
def sine_second(inputs, outputs):
    outputs[0][()] = -math.sin(inputs[0][()])


@scalar_kernel("()->()", derivative=sine_second)
def sine(wanted, inputs, gradients):
    gradients[0][()] = math.cos(inputs[0][()])
    return math.sin(inputs[0][()])
