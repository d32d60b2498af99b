from case_studies import nile


def test_nile(tmp_path):
    found = nile.run(tmp_path)
    assert found.steepest == 1899 and found.fall > 2 * found.fall_sd
    assert found.gaps["fullrank"] < 0.1 < found.gaps["meanfield"]
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "level.png"}
