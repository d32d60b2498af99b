from importlib import import_module

import pytest
from matplotlib import pyplot

from tests.conftest import ROOT


@pytest.mark.parametrize("name", sorted({path.stem for path in ROOT.glob("case_studies/*.py")} - {"common"}))
def test_the_conclusion_holds(name, tmp_path, request):
    study = import_module(f"case_studies.{name}")
    data = [request.getfixturevalue("reference_data") / f"{name}.csv"] if hasattr(study, "SOURCE") else []
    text, holds = study.run(tmp_path, *data)
    pyplot.close("all")
    assert holds, text
    assert any(tmp_path.iterdir())
