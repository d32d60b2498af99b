"""Values that are either numbers or PyTensor variables."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]
