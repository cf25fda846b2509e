"""The command that runs everything, with small programs in place of the real ones."""

import json

import pytest
from helpers import ROOT


@pytest.fixture
def everything(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from bench import everything

    (tmp_path / "pytest.py").write_text("print('all passed')")
    (tmp_path / "bench.py").write_text(
        f"""if True:
        import json, sys
        name = sys.argv[1]
        assert name != "broken", "a wrong answer"
        target = {{"what": "speed", "value": 2, "limit": "at most 1", "met": name == "quick"}}
        json.dump({{"targets": [target]}}, open({str(tmp_path)!r} + f"/{{name}}.json", "w"))
        """
    )
    monkeypatch.setattr(everything, "ROOT", tmp_path)
    monkeypatch.setattr(everything.rk, "is_cuda_available", lambda: True)
    return everything


def test_a_missed_target_is_reported_and_is_no_failure(everything, tmp_path, capsys):
    assert everything.run(["quick", "slow"], 1, tmp_path) is None
    summary = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert summary == ["1 of 2 targets met", "slow        MISSED speed: 2 (at most 1)"]
    assert (tmp_path / "tests.log").read_text() == "all passed\n"


def test_a_failure_stops_nothing_else_and_its_old_results_do_not_count(
    everything, tmp_path, capsys
):
    (tmp_path / "pytest.py").write_text("raise SystemExit(1)")
    (tmp_path / "broken.json").write_text(json.dumps({"targets": [{"met": True}]}))
    assert everything.run(["broken", "quick"], 1, tmp_path) == "failed: tests, broken"
    assert "1 of 1 targets met" in capsys.readouterr().out
    assert "a wrong answer" in (tmp_path / "broken.log").read_text()
