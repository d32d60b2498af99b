"""The disk cache across real restarts."""

import json
import os
import subprocess
import sys

FILES = {
    "constants.py": "FACTOR = 2.0\n",
    "helpers.py": """
from constants import FACTOR
from pm_sysinfo.core.native import hot

@hot
def scaled(x):
    return FACTOR * x + 1.0
""",
    "own_kernel.py": """
import helpers
from pm_sysinfo.core.kernel import scalar_kernel

@scalar_kernel("()->()")
def own_kernel(wanted, inputs, gradients):
    return helpers.scaled(inputs[0][()]) + 100.0
""",
    "main.py": """
import json, pathlib, sys
import pytensor, pytensor.tensor as pt
from numba.core import event
from own_kernel import own_kernel
from pm_sysinfo.core.op import apply

if len(sys.argv) > 1:
    pathlib.Path("own_kernel.py").write_text(sys.argv[1])
x = pt.scalar()
with event.install_recorder("numba:compile") as compiles:
    values = [float(pytensor.function([x], apply(own_kernel, x)[0])(10.0)), float(own_kernel(10.0)[0])]
print(json.dumps([values, len(compiles.buffer)]))
""",
}


def test_cache_survives_a_restart_and_sees_every_edit(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    environment = os.environ | {
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}",
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def run(*arguments):
        command = [sys.executable, "main.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (compiled, direct), compiles = json.loads(done.stdout)
        assert compiled == direct
        return compiled, compiles

    def edit(name, old, new):
        (tmp_path / name).write_text(FILES[name].replace(old, new))

    value, compiles = run()
    assert value == 121 and compiles > 0
    assert run() == (121, 0)
    edit("helpers.py", "1.0", "5.0")
    assert run()[0] == 125
    edit("constants.py", "2.0", "3.0")
    assert run()[0] == 135
    # Edited after its import: this process runs the old code, and must not cache it as the new.
    assert run(FILES["own_kernel.py"].replace("100.0", "200.0"))[0] == 135
    assert run()[0] == 235
    # A cached kernel whose helper's entry was deleted gets it back.
    for entry in tmp_path.glob("numba/*scaled*"):
        entry.unlink()
    value, compiles = run()
    assert value == 235 and compiles > 0
