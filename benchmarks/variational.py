"""`psi.fit` against `pm.fit`, and a whole comparison against NUTS alone."""

import tempfile

from rich.progress import track

from benchmarks.running import run_worker, show
from benchmarks.workers.posteriors import FOLDER, POSTERIORDB


def _has_data() -> bool:
    if not FOLDER.is_dir():
        print(f"SKIPPED: this part reads posteriordb's data files (github.com/stan-dev/posteriordb) from {FOLDER}.")
    return FOLDER.is_dir()


def _race(family: str) -> None:
    if not _has_data():
        return
    rows = []
    for result in run_worker("fitting", family, *POSTERIORDB):
        ours, theirs, whole = result["ours"], result["theirs"], result["theirs_whole"]
        more = "" if result["settings"] else ">"
        rows.append(
            [
                result["name"],
                f"{result['short']:z.3f}",
                f"{ours:.3f}",
                f"{more}{theirs:.2f} ({more}{theirs / ours:.0f}x)",
                f"{result['ours_whole']:.2f}",
                f"{more}{whole:.2f} ({more}{whole / result['ours_whole']:.0f}x)",
                "{} {}, {}, {}".format(*result["settings"]) if result["settings"] else "never arrives",
            ]
        )
    show(
        f"{family}: seconds to come within 0.05 nats of the family's best (over ours)",
        ["model", "nats short", "psi.fit", "pm.fit", "psi.fit, compiling", "pm.fit, compiling", "rate, draws, steps"],
        rows,
        [
            "The goal is 5x. Nats short is the worst of five seeds, against a long Adam run. Compile caches are warm.",
            "pm.fit gets the best of 9 settings, and is stopped the moment that it arrives.",
            "If none does in 0.5 s, the closest runs on for the time shown.",
        ],
    )


def meanfield() -> None:
    _race("meanfield")


def fullrank() -> None:
    _race("fullrank")


def large() -> None:
    rows = []
    for size in (10, 1000, 10_000):
        (result,) = run_worker("comparing", "meanfield", size)
        figures = f"{result['fitting']:.2f}", f"{result['seconds']:.1f}", f"{result['megabytes']:.0f}"
        rows.append([f"{size:,}", *figures, str(result["converged"])])
    columns = ["parameters", "seconds", "with compiling", "the process's peak MB", "converged"]
    show("Mean-field fits of a Poisson hierarchy", columns, rows, [])


def _cold_and_warm(job: str, name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        return [run_worker("comparing", job, name, **caches)[0]["seconds"] for _ in range(2)]


def comparison() -> None:
    rows = []
    for name in track([*(["eight_schools", "arK"] if _has_data() else []), "200", "1000"], transient=True):
        pairs = zip(_cold_and_warm("nuts", name), _cold_and_warm("compare", name), strict=True)
        cells = (cell for nuts, whole in pairs for cell in (f"{nuts:.1f}", f"{whole:.1f} ({whole / nuts:.2f}x)"))
        rows.append([f"{name} parameters" if name.isdigit() else name, *cells])
    show(
        "compare_inference over pm.sample(chains=4): CPU seconds in a new process, imports aside",
        ["model", "NUTS, empty caches", "comparison", "NUTS, warm caches", "comparison"],
        rows,
        ["The goal is at most 2x."],
    )
