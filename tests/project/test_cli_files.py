"""The commands that take an actor's file."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from actors import counter
from client_helpers import COMMAND, serving
from compiled_helpers import WIDTH, Memory, check_calls, memory_actor
from helpers import PATIENCE, STORED, eventually, finish, import_torch, is_running

import ringkernel as rk
from ringkernel._cli import checkpoint_claim, main, serve, ticker

MODEL = str(STORED / "model-1.rk")
RECURRENT = """
    <ir_version: 9, opset_import: ["" : 18]>
    model (float[N, 3] x, float[1, 3] h) => (float[N, 3] y, float[1, 3] next) {
        sum = Add(x, h)
        y = Tanh(sum)
        axes = Constant<value_ints = [0]>()
        next = ReduceMean(y, axes)
    }
"""


def said(capsys, *arguments, status=0):
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()[bool(status)]


@pytest.fixture
def recurrent(tmp_path):
    onnx = pytest.importorskip("onnx")
    onnx.save(onnx.parser.parse_model(RECURRENT), file := tmp_path / "cell.onnx")
    return file


def test_compile_makes_a_file_that_answers_as_onnx_runtime_does(runtime, recurrent, capsys):
    session = pytest.importorskip("onnxruntime").InferenceSession(recurrent)
    np.save(first := recurrent.with_name("h.npy"), h := np.array([[1, -2, 0.5]], "f4"))
    options = "--example", "x=float32[2, 3]", "--example", f"h={first}", "--carry", "h=1"
    printed = said(capsys, "compile", recurrent, *options)
    assert "forward(x): float32[2, 3] -> float32[2, 3]" in printed
    forward = runtime.launch(rk.load(recurrent.with_suffix(".rk")), threads=32).methods.forward
    for x in np.random.default_rng(0).normal(size=(3, 2, 3)).astype("f4"):
        y, h = session.run(None, {"x": x, "h": h})
        np.testing.assert_allclose(forward(x), y, atol=1e-6)


def test_compile_takes_an_exported_program(tmp_path, capsys):
    torch = import_torch()
    module, x = torch.nn.Linear(32, 16), torch.ones(32)
    torch.export.save(torch.export.export(module, (x,)), model := tmp_path / "linear.pt2")
    options = "-o", tmp_path / "out", "--weights-as", "float16", "--json"
    report = json.loads(said(capsys, "compile", model, *options))
    assert report["weights"] == {"weight": [16, 32], "bias": [16]}
    assert "1 array as float16" in report["conversion"]
    assert os.path.basename(__file__).encode() not in (tmp_path / "out").read_bytes()
    np.testing.assert_allclose(rk.load(tmp_path / "out")(x.numpy()), module(x).detach(), atol=1e-2)


def test_compile_says_what_is_wrong_and_writes_nothing(recurrent, tmp_path, capsys):
    (tmp_path / "text.npy").write_text("1, 2, 3")
    (tmp_path / "cut.onnx").write_bytes(recurrent.read_bytes()[:40])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    x = "--example", "x=float32[2,3]"
    for arguments, words in [
        ([recurrent], r"(?s)float32\[N, 3\].*--example"),
        ([recurrent, "--example", "x=float32[2,4]"], r"must be float32\[N, 3\]"),
        ([recurrent, "--example", "x=real[2,3]"], "'real' is not a type"),
        ([recurrent, "--example", "x=2,3"], "is no example"),
        ([recurrent, "--example", f"x={tmp_path}/text.npy"], "text.npy is not an array"),
        ([recurrent, "--example", "carry=float32[2]"], "inputs are|cannot be given"),
        ([recurrent, *x, *x], "twice"),
        ([recurrent, *x, "--carry", "h=absent"], "absent"),
        ([recurrent, *x, "-o", recurrent], "the model itself"),
        ([recurrent, *x, "-o", tmp_path / "absent" / "a.rk"], "no file can be written"),
        ([tmp_path / "absent.onnx"], "absent.onnx: No such file"),
        ([tmp_path / "cut.onnx"], "cut.onnx"),
        ([tmp_path / "text.npy"], r"rk.compile\(...\).save"),
    ]:
        assert re.search(words, said(capsys, "compile", *arguments, status=1))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_inspect_shows_handlers_types_and_the_schedule_of_a_launch(runtime, capsys):
    options = "--backend", runtime.backend, "--blocks", "2"
    report = json.loads(said(capsys, "inspect", MODEL, *options, "--json"))
    assert report["handlers"]["forward"]["request"] == "{x: float32[80], slot: int64}"
    assert report["state"] == {"cache_table": "float32[6, 80]", "calls": "int64"}
    assert report["schedule"] in runtime.launch(rk.load(MODEL), blocks=2).explain()
    text = said(capsys, "inspect", STORED / "object-1.rk", *options)
    for words in ("hear(x, gain=inf, slot=1): ", "loud: int64", "2 blocks of", "Stages"):
        assert words in text


@pytest.mark.parametrize("file", sorted(STORED.glob("*.rk")), ids=lambda file: file.stem)
def test_any_actor_can_be_inspected_with_no_compiler(file, capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    text = said(capsys, "inspect", file, "--backend", "cpu")
    assert [name for name in rk.load(file).handlers if f"\n  {name}" not in text] == []


def test_ping_times_a_files_handler(backend, capsys):
    command = "ping", MODEL, "--backend", backend, "--count", "20", "--blocks", "1"
    report = json.loads(said(capsys, *command, "--json"))
    assert (report["handler"], sum(row["count"] for row in report["histogram"])) == ("forward", 20)
    assert "20 round trips of 'reset'" in said(capsys, *command, "--handler", "reset")
    request = json.dumps({"x": [0] * WIDTH, "slot": 6})
    assert "out of bounds" in said(capsys, *command, "--request", request, status=1)
    assert "--request" in said(capsys, *command, "--request", "[1]", status=1)
    assert "no handler 'forwards'" in said(capsys, *command, "--handler", "forwards", status=1)
    assert "--size" in said(capsys, *command, "--size", "8", status=1)
    assert "on the device" in said(capsys, "ping", STORED / "worker-1.rk", status=1)


@pytest.mark.parametrize("command", [["inspect"], ["ping"], ["header"], ["serve", "--socket=s"]])
def test_a_file_that_is_missing_or_damaged_is_named(command, tmp_path, capsys):
    assert "a.rk: No such file" in said(capsys, *command, tmp_path / "a.rk", status=1)
    (tmp_path / "a.rk").write_bytes((STORED / "model-1.rk").read_bytes()[:-1])
    assert "a.rk is damaged" in said(capsys, *command, tmp_path / "a.rk", status=1)


def test_a_reader_that_has_gone_is_no_error_to_report():
    read, write = os.pipe()
    os.close(read)
    with open(write) as out:
        ended = subprocess.run([*COMMAND, "header", MODEL], stdout=out, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (1, b"")


@pytest.mark.parametrize("is_a_terminal", [False, True])
def test_a_long_step_is_shown_and_a_short_one_is_not(is_a_terminal, monkeypatch):
    monkeypatch.setattr(out := io.StringIO(), "isatty", lambda: is_a_terminal, raising=False)
    monkeypatch.setattr(ticker, "QUIET_SECONDS", threading.TIMEOUT_MAX)
    with (shown := ticker.Ticker(out)).step("short"):
        pass
    assert out.getvalue() == ""
    monkeypatch.setattr(ticker, "QUIET_SECONDS", 0.001)
    with shown.step("outer"):
        eventually(lambda: "ringkernel: outer, " in out.getvalue())
        with shown.step("inner"):
            eventually(lambda: "ringkernel: inner, " in out.getvalue())
    assert out.getvalue().endswith("\r\x1b[K" if is_a_terminal else " s so far\n")


def test_a_cold_start_shows_its_compilation(backend, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RINGKERNEL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ticker, "QUIET_SECONDS", 0.001)
    assert main(["ping", MODEL, "--backend", backend, "--count", "1", "--json"]) == 0
    out, errors = capsys.readouterr()
    assert json.loads(out)["ok"]
    assert "ringkernel: compiling device code" in errors


def children_of(parent):
    def parent_of(pid):
        with contextlib.suppress(OSError):
            return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])

    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and parent_of(pid) == parent]


@pytest.mark.parametrize("options", [[], ["--isolation"]], ids=["plain", "isolated"])
def test_sigterm_stops_a_server_cleanly_and_the_next_goes_on_from_its_checkpoint(
    backend, options, tmp_path, socket_path
):
    options, reference = [*options, "--checkpoint", tmp_path / "state", "--blocks", 1], Memory()
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        with serving(backend, MODEL, socket_path, *options) as server:
            assert ("from the checkpoint" in server.said) == (stop != signal.SIGTERM)
            with rk.connect(socket_path) as client:
                check_calls(client.methods.forward, reference)
                children = children_of(server.pid)
                assert bool(children) == ("--isolation" in options)
                for pid in children:  # As a service manager does.
                    os.kill(pid, signal.SIGTERM)
                check_calls(client.methods.forward, reference)
                server.send_signal(stop)
                assert finish(server)[0] == "stopped after 6 messages, of which 0 failed\n"
        assert not socket_path.exists()
        eventually(lambda children=children: not any(map(is_running, children)))


def test_a_checkpoint_does_not_bring_an_old_models_weights_to_a_new_one(
    tmp_path, socket_path, capsys
):
    shutil.copy(MODEL, file := tmp_path / "model.rk")
    options = "--checkpoint", (checkpoint := tmp_path / "state"), "--checkpoint-every", 0.01
    with serving("cpu", file, socket_path, *options):
        eventually(checkpoint.exists)
    memory_actor(seed=5).save(file)
    refusal = said(capsys, "serve", file, "--socket", socket_path, *options, status=1)
    assert "is of another actor" in refusal
    checkpoint.unlink()
    with serving("cpu", file, socket_path, *options), rk.connect(socket_path) as client:
        check_calls(client.methods.forward, Memory(seed=5))


def test_a_checkpoint_names_the_file_that_was_loaded_and_not_its_successor(
    tmp_path, socket_path, monkeypatch
):
    shutil.copy(MODEL, file := tmp_path / "model.rk")

    def replace_it_and_claim(*arguments):
        counter.save(file)
        return checkpoint_claim.CheckpointClaim(*arguments)

    monkeypatch.setattr(serve, "CheckpointClaim", replace_it_and_claim)
    monkeypatch.setattr(serve, "_wait", lambda *_: None)
    options = "--socket", socket_path, "--checkpoint", tmp_path / "state", "--backend", "cpu"
    assert main(list(map(str, ["serve", file, *options]))) == 0
    digest = hashlib.sha256(Path(MODEL).read_bytes()).hexdigest()
    assert (tmp_path / "state.actor").read_text() == f"{digest}\n"


def test_a_server_waits_for_the_last_checkpoint_of_the_one_before(
    tmp_path, socket_path, capsys, monkeypatch
):
    counter.save(file := tmp_path / "count.rk")
    options, other = ("--checkpoint", tmp_path / "state"), socket_path.with_name("other")
    with serving("cpu", file, socket_path, *options) as first, rk.connect(socket_path) as client:
        monkeypatch.setattr(checkpoint_claim, "PATIENCE", 0.01)
        refusal = said(capsys, "serve", file, "--socket", other, *options, status=1)
        assert "another server uses the checkpoint" in refusal
        assert client.call("add", 100) == 100
        client.send("sleep", 1.5)
        first.stdout.close()
        for _ in range(3):
            time.sleep(0.05)
            first.terminate()
        with serving("cpu", file, other, *options), rk.connect(other) as second:
            assert (first.wait(PATIENCE), second.call("add", 1)) == (0, 101)


def test_a_server_has_metrics_instances_and_only_the_handlers_named(backend, tmp_path, socket_path):
    pytest.importorskip("prometheus_client")
    counter.save(file := tmp_path / "count.rk")
    options = "--metrics", 0, "--instances", 2, "--handler", "add", "--idle", "inf"
    with serving(backend, file, socket_path, *options) as server, rk.connect(socket_path) as client:
        assert (list(client.handlers), client.broadcast("add", 3).tolist()) == (["add"], [3, 3])
        port = re.search(r"http://127.0.0.1:(\d+)/metrics", server.said)[1]
        (connection := HTTPConnection("127.0.0.1", port)).request("GET", "/metrics")
        assert (
            b'ringkernel_kernel_handled_total{kernel="count"} 2' in connection.getresponse().read()
        )
        connection.close()
        for more, words in [
            (["--metrics", port], "cannot serve metrics"),
            ([], "another server is there"),
            (["--checkpoint-every", "1"], "needs --checkpoint or --isolation"),
            (["--checkpoint", str(tmp_path / "absent" / "state")], "no checkpoint can be written"),
        ]:
            command = [
                "serve",
                str(file),
                "--socket",
                str(socket_path),
                "--backend",
                backend,
                *more,
            ]
            other = subprocess.run([*COMMAND, *command], capture_output=True, text=True)
            assert (other.returncode, words in other.stderr) == (1, True), other.stderr
        assert client[0].call("add", 1) == 4


def test_a_fault_ends_a_server_with_an_error_unless_it_is_isolated(backend, tmp_path, socket_path):
    counter.save(file := tmp_path / "count.rk")
    for options in ([], ["--isolation"]):
        with serving(backend, file, socket_path, *options) as server:
            with rk.connect(socket_path) as client:
                with pytest.raises((rk.DeviceFaultError, rk.KernelTerminatedError)):
                    client.call("trap")
                if options:
                    assert client.call("add", 1) == 1
                    server.terminate()
            errors = finish(server, 0 if options else 1)[1]
            assert ("fault" in errors, "['tick'] is dropped" in errors) == (True, True)
