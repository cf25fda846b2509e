"""examples/pole.py."""

import re

import pytest
from helpers import ROOT, run_python


def test_the_pole_example_keeps_the_pole_up(backend, tmp_path):
    pytest.importorskip("matplotlib")
    out = run_python(
        f"""
        import runpy, sys
        sys.argv = ["pole", "{tmp_path}/pole.png", "--steps", "60"]
        runpy.run_path("{ROOT}/examples/pole.py", run_name="__main__")
        """,
        backend,
    )
    angles = [abs(float(each)) for each in re.findall("ends at (.*)°", out)]
    assert len(angles) == 2
    assert max(angles) < 10
    assert (tmp_path / "pole.png").read_bytes().startswith(b"\x89PNG")
