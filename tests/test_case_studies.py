from importlib import import_module

import pytest
from matplotlib import pyplot

from tests.conftest import ROOT


@pytest.mark.parametrize("name", sorted({path.stem for path in ROOT.glob("case_studies/*.py")} - {"common"}))
def test_the_conclusion_holds(name, tmp_path):
    text, holds = import_module(f"case_studies.{name}").run(tmp_path)
    pyplot.close("all")
    assert holds, text
    assert any(tmp_path.iterdir())
