"""What a compiled actor's kernel does besides answering."""

import pickle
import re

import numpy as np
import pytest
from compiled_helpers import SLOTS, WIDTH, Memory, check_calls, memory_actor, weights
from helpers import ROOT, kill
from ops_helpers import normal

import ringkernel as rk
from ringkernel._compiler.plan import plan_launch
from ringkernel._core.signature import Signature
from ringkernel._lowering import graph as g
from ringkernel._lowering.emit import method
from ringkernel._lowering.schedule import MAX_STAGES

ACTOR = memory_actor()
SPREAD = {"blocks": 3, "threads": 32}


def actor_of(x, y):
    return rk.Compiled(g.Program({"x": x}, {"y": y}, Signature((("x", "x"),), "y")))


@pytest.mark.parametrize("options", [{"blocks": 1}, SPREAD], ids=["alone", "spread"])
def test_state_lasts_across_leases_and_a_stray_index_changes_none_of_it(launch, options):
    kernel, reference = launch(ACTOR, lease=1e-4, **options), Memory()
    assert ("exchange" in kernel.explain()) == (options is SPREAD)
    for stray in (SLOTS, -SLOTS - 1, 2**32, -(2**63)):
        check_calls(kernel.methods.forward, reference, 4)
        with pytest.raises(rk.HandlerError, match=r"out of bounds .* 6 at memory\.py:7"):
            kernel.methods.forward(normal(0, WIDTH), stray)
    check_calls(kernel.methods.forward, reference)
    np.testing.assert_allclose(kernel.snapshot()["cache_table"], reference.table, atol=1e-5)
    kernel.methods.reset()
    check_calls(kernel.methods.forward, Memory())


def test_instances_have_their_own_state_in_calls_and_in_a_map(runtime):
    kernel = runtime.launch(ACTOR, instances=3, **SPREAD)
    references = [Memory() for _ in range(3)]
    for seed, n in enumerate([0, 1, 1, 2, 0, 2, 1]):
        check_calls(kernel[n].methods.forward, references[n], 1, seed)
    requests, streams = [(normal(n, WIDTH) / 4, n % SLOTS) for n in range(9)], np.arange(9) % 3
    expected = [
        references[n].forward(*each)["y"] for n, each in zip(streams, requests, strict=True)
    ]
    found = kernel.map("forward", requests, instances=streams)
    np.testing.assert_allclose(found["y"], expected, atol=2e-5)
    with pytest.raises(rk.HandlerError, match=r"memory\.py:7") as failure:
        kernel[0].map("forward", [(np.zeros(WIDTH), slot) for slot in (0, 99, 1)])
    assert failure.value.index == 1
    with pytest.raises(rk.MessageError, match="instances share the weights"):
        kernel[1].update(weights(5))
    kernel[1].update(kernel[2].snapshot())
    check_calls(kernel[1].methods.forward, references[2])


def test_new_weights_leave_the_state_and_bad_ones_leave_the_weights(runtime):
    kernel, reference, new = runtime.launch(ACTOR, **SPREAD), Memory(), weights(5)
    check_calls(kernel.methods.forward, reference)
    for values, words in [
        ({"mix.bias": new["mix.bias"]}, r"lack \['mix.weight'\]"),
        (new | {"extra": 1}, r"have \['extra'\]"),
        (new | {"mix.bias": np.zeros(3)}, r"'mix.bias' must be float32\[80\]"),
        (new | {"tied.bias": np.zeros(WIDTH)}, "tied to another weight"),
    ]:
        with pytest.raises(rk.MessageError, match=words):
            kernel.update(values)
    with pytest.raises(rk.LaunchError, match="only code can change"):
        kernel.reload(memory_actor(5))
    check_calls(kernel.methods.forward, reference)
    kernel.update(new | {"tied.bias": new["mix.bias"], "counter": 3})
    reference.weights = new
    check_calls(kernel.methods.forward, reference)
    kernel.update({"cache.table": np.ones((SLOTS, WIDTH))})
    reference.table[:] = 1
    check_calls(kernel.methods.forward, reference)


def test_a_checkpoint_has_the_weights_and_opens_on_other_blocks(runtime, tmp_path):
    kernel, reference = runtime.launch(ACTOR, state=weights(5), blocks=1), Memory(5)
    check_calls(kernel.methods.forward, reference)
    kernel.checkpoint(tmp_path / "saved")
    loaded = pickle.loads(pickle.dumps(ACTOR))
    restored = runtime.launch(loaded, restore=tmp_path / "saved", **SPREAD)
    check_calls(restored.methods.forward, reference)


def test_a_stored_pickle_and_its_checkpoint_open(runtime):
    actor = pickle.loads((ROOT / "tests/stored/compiled-1.pickle").read_bytes())
    kernel = runtime.launch(actor, restore=ROOT / "tests/stored/compiled-1.checkpoint", **SPREAD)
    reference = Memory()
    reference.forward(np.ones(WIDTH), 2)
    check_calls(kernel.methods.forward, reference)


def test_a_pickle_names_no_private_class():
    assert set(re.findall(rb"ringkernel[\w.]*", pickle.dumps(ACTOR))) == {b"ringkernel"}


def test_an_isolated_kernel_goes_on_from_its_checkpoint(backend):
    with rk.Runtime(backend, isolation="process") as runtime:
        kernel, reference = runtime.launch(ACTOR, **SPREAD), Memory()
        check_calls(kernel.methods.forward, reference)
        kernel.checkpoint()
        kill(runtime, kernel)
        check_calls(kernel.methods.forward, reference)


def test_a_client_calls_it_and_a_profile_sees_the_calls(runtime, tmp_path):
    kernel = runtime.launch(ACTOR, **SPREAD)
    with kernel.serve(tmp_path / "s"), rk.connect(tmp_path / "s") as client:
        with runtime.profile() as profile:
            check_calls(client.methods.forward, Memory())
        with pytest.raises(rk.HandlerError, match=r"memory\.py:7"):
            client.methods.forward(np.zeros(WIDTH), 99)
    assert "forward" in str(profile)


def test_on_the_host_it_runs_in_numpy_with_state_of_its_own():
    actor, reference = memory_actor(), Memory()
    check_calls(actor, reference)
    with pytest.raises(rk.HandlerError, match=r"memory\.py:7"):
        actor(np.zeros(WIDTH), slot=99)
    with pytest.raises(TypeError, match="slot"):
        actor(np.zeros(WIDTH))
    check_calls(actor, reference)
    actor.reset()
    check_calls(actor, Memory())


def test_explain_shows_stages_exchanges_and_weights(runtime):
    text = runtime.launch(ACTOR, **SPREAD).explain()
    for words in ("3 blocks of 32 threads", "sum of 80", "loop of 2", "exchange of 320 bytes"):
        assert words in text
    assert re.search(r"check .*memory\.py:7", text)
    assert runtime.launch("echo").explain().endswith("threads")


def test_a_model_of_too_many_stages_is_refused_before_any_code_is_compiled():
    y = x = g.placeholder((4,), "f4")
    for _ in range(MAX_STAGES):
        y = g.add(x, g.reduce("add", y))
    with pytest.raises(rk.LaunchError, match=f"stages, and the limit is {MAX_STAGES:,}"):
        plan_launch(actor_of(x, y))


def test_only_stages_that_do_not_repeat_count_toward_the_limit_on_code(monkeypatch):
    monkeypatch.setattr(method, "MAX_WRITTEN", 50)
    y = z = x = g.placeholder((4,), "f4")
    for n in range(60):
        y, z = g.add(x, g.reduce("add", y)), g.add(x, g.reduce("add", g.add(z, n)))
    assert "layer0" in plan_launch(actor_of(x, y)).definition.preamble[0].text
    with pytest.raises(rk.LaunchError, match="over 50 stages that do not repeat"):
        plan_launch(actor_of(x, z))


def test_a_model_that_is_too_large_for_the_device_is_refused_with_the_numbers(runtime):
    x = g.placeholder((40_000,), "f8")
    powers = [g.add(g.expand_dims(x, 1), x)]
    for _ in range(30):
        powers.append(g.contract(g.expand_dims(powers[-1], 1), powers[0]))
    y = x
    for power in reversed(powers):  # So that all of them, of 12.8 GB each, are needed at once.
        y = g.contract(power, y)
    with pytest.raises(rk.LaunchError, match=r"\d{3},\d{3},\d{3},\d{3} bytes"):
        runtime.launch(actor_of(x, y))


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"a torch\.nn\.Module.* not int"):
        rk.compile(3)
    with pytest.raises(FileNotFoundError):
        rk.compile(tmp_path / "absent.onnx")
    (tmp_path / "model.pth").write_bytes(b"")
    with pytest.raises(rk.CompileError, match=r"neither a \.onnx nor a \.pt2"):
        rk.compile(tmp_path / "model.pth")
