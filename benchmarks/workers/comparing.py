"""One job on one model in a new process. Prints its CPU seconds, imports aside, and the peak memory."""

import json
import resource
import sys
import time

import nutpie  # noqa: F401
import pymc as pm

import pm_sysinfo as psi
from benchmarks.workers.posteriors import build

job, model, options = sys.argv[1], build(sys.argv[2]), {"random_seed": 0, "progressbar": False}
began, result = time.process_time(), {}
if job == "nuts":
    pm.sample(model=model, chains=4, **options)
elif job == "compare":
    result["verdicts"] = psi.compare_inference(model, **options).table.verdict.to_list()
else:
    fit = psi.fit(model, family=job, **options)
    result = {"fitting": fit.seconds, "converged": fit.converged}
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps(result | {"seconds": time.process_time() - began, "megabytes": megabytes}))
