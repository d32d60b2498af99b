"""The oracle: every path of a hidden Markov model, one by one."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


class Paths:
    """``logs`` is (steps, states), with zeros in a gap. ``transition`` is one matrix, or one for each step."""

    def __init__(self, initial, transition, logs):
        steps, self.states = logs.shape
        transition = np.broadcast_to(transition, (steps, self.states, self.states))
        self.paths, t = np.array(list(product(range(self.states), repeat=steps))), np.arange(steps)
        with np.errstate(divide="ignore"):
            moves = np.log(transition[t[:-1], self.paths[:, :-1], self.paths[:, 1:]]).sum(1)
            joint = np.log(initial)[self.paths[:, 0]] + moves + logs[t, self.paths].sum(1)
        self.loglik = logsumexp(joint)
        self.weights = np.exp(joint - self.loglik)
        self.likeliest = self.paths[joint.argmax()]
        visits = np.eye(self.states)[self.paths]
        self.smoothed = np.einsum("p,ptk->tk", self.weights, visits)
        self.pairs = np.einsum("p,pti,ptj->tij", self.weights, visits[:, :-1], visits[:, 1:])
