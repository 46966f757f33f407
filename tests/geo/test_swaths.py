from validation.swaths import validate_swaths


def test_three_swaths_of_one_cap_agree(tmp_path):
    """The validation of docs/validation.md, to the same limits, on built-in constants and a small database."""
    options = "--indices", "auto", "--samples", "2000", "--physics", "0"
    checks = [row for row in validate_swaths(tmp_path, measured=False, run_options=options) if row["limit"]]
    assert len(checks) == 10
    assert [row for row in checks if not abs(row["value"]) <= row["limit"]] == []
