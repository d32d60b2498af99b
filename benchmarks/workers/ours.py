from collections.abc import Callable
from typing import Any

import numpy as np

import pm_sysinfo as psi
from benchmarks.workers.problem import Problem, best_seconds, problems, report
from benchmarks.workers.pymc_model import compile_model


def compile_ours(problem: Problem) -> Callable[[], Any]:
    def add_likelihood(*matrices: Any) -> None:
        initial = np.zeros(len(problem.initial_cov)), problem.initial_cov
        varying = ("transition", "observation") if problem.kind == "varying" else ()
        psi.StateSpace("y", psi.LinearSystem(*matrices, initial, time_varying=varying), observed=problem.y)

    return compile_model(problem, add_likelihood)


if __name__ == "__main__":
    for call in map(compile_ours, problems()):
        report(best_seconds(call), call()[0])
