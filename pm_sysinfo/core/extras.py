"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ImportError(f"This needs {module}. In a clone of pm_sysinfo, run: pip install '.[{extra}]'") from None
