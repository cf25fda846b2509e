import json
import time

import pytest
from helpers import ROOT, run_python

import ringkernel as rk
from ringkernel._cli import main


def test_doctor_reports_devices_versions_and_the_mode(backend, capsys):
    assert main(["doctor", "--backend", backend, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["backend"], report["self_test"]) == (backend, "passed")
    assert len(report["devices"]) == rk.cuda_device_count()
    assert report["versions"]["ringkernel"] == rk.__version__
    assert main(["doctor", "--backend", backend]) == 0
    assert f"{report['mode']}: {report['mode_reason']}" in capsys.readouterr().out


def test_doctor_fails_with_the_cause(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["doctor", "--backend", "cpu", "--json"]) == 1
    assert "no-such-compiler" in json.loads(capsys.readouterr().out)["self_test"]


def test_doctor_keeps_an_error_of_several_lines_in_its_column(monkeypatch, capsys):
    def absent():
        raise rk.BackendUnavailableError("no NVRTC\nlooked here\n")

    monkeypatch.setattr("ringkernel._compiler.nvrtc.load", absent)
    main(["doctor", "--backend", "cpu"])
    assert f"{'nvrtc':15}unavailable: no NVRTC\n{'':15}looked here\nc++" in capsys.readouterr().out


def test_ping_gives_percentiles_and_a_histogram(backend, mode, capsys):
    command = ["ping", "--backend", backend, "--mode", mode, "--count", "200", "--size", "21"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    figures = list(report["microseconds"].values())
    assert figures == sorted(figures)
    assert (report["mode"], sum(row["count"] for row in report["histogram"])) == (mode, 200)
    assert main(command) == 0
    assert "#" in capsys.readouterr().out


def test_ping_keeps_to_a_rate(backend, capsys):
    command, began = ["ping", "--backend", backend, "--count", "21", "--rate"], time.monotonic()
    assert main([*command, "100", "--json"]) == 0
    assert time.monotonic() - began >= 0.2
    report = json.loads(capsys.readouterr().out)
    assert (report["rate"], sum(row["count"] for row in report["histogram"])) == (100, 21)
    assert report["longest_away_us"] > 0 or report["mode"] == "event"
    # At a rate that it cannot keep, each request waits for all those before it.
    assert main([*command, "1e9", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)["microseconds"]
    assert figures["min"] < figures["p50"] < figures["max"]
    assert main([*command, "1e9"]) == 0
    assert "it kept only" in capsys.readouterr().out
    assert main([*command, "2500"]) == 0
    assert "2,500 a second" in capsys.readouterr().out
    for bad in ("0", "nan", "fast"):
        with pytest.raises(SystemExit):
            main([*command, bad])


def test_bad_arguments_get_a_message_and_no_traceback(capsys):
    assert main(["ping", "--backend", "cpu", "--size", "2000000", "--json"]) == 1
    assert "1 MiB" in json.loads(capsys.readouterr().out)["error"]
    with pytest.raises(SystemExit):
        main(["ping", "--count", "0"])


@pytest.mark.parametrize("name", ["digits.py", "digits_in_cuda.py"])
def test_the_digits_demo_agrees_with_scikit_learn(backend, name):
    demo = str(ROOT / "examples" / name)
    printed = run_python(f"import runpy; runpy.run_path({demo!r}, run_name='__main__')", backend)
    assert "1,797 of 1,797" in printed
    assert f"on the {backend} backend" in printed
