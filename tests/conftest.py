from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def reference_data():
    """A folder of published data sets that may not be redistributed, kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data are not on this machine")
    return folder
