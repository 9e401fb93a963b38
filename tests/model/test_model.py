"""Spin checks every interleaving of the protocol's model, and of variants that must fail."""
import re
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("protocol.pml")


def verify(directory, *options):
    subprocess.run(["spin", *options, "-a", MODEL], cwd=directory, check=True, capture_output=True)
    subprocess.run(["cc", "-O1", "-w", "-DSAFETY", "-o", "pan", "pan.c"], cwd=directory, check=True)
    return subprocess.run(["./pan", "-E"], cwd=directory, check=True, capture_output=True, text=True).stdout


def test_invariants_hold(tmp_path):
    report = verify(tmp_path)
    assert "errors: 0" in report and "too small" not in report and "not completed" not in report
    assert re.search(r"unreached in proctype Attempt\s+\(0 of", report), report


@pytest.mark.parametrize("variant", ["PLAIN_READ", "NO_FENCE", "NO_CLAIM", "SHARED_STAGE", "SPLIT_CHUNK", "NO_VERIFY"])
def test_broken_variant_is_caught(tmp_path, variant):
    assert "assertion violated" in verify(tmp_path, f"-D{variant}")
