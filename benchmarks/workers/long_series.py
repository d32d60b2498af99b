"""One long problem: its time, and the whole process's peak memory."""

import json
import resource
import sys

from benchmarks.workers.ours import compile_ours
from benchmarks.workers.problem import best_seconds, problems

(call,) = map(compile_ours, problems())
seconds = best_seconds(call)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps({"seconds": seconds, "bytes": peak}))
