"""An actor's file keeps loading, on any installation and in every later release."""

import copy
import hashlib
import json
import os
import pickle
import re
import struct
from typing import Annotated

import numpy as np
import pytest
from compiled_helpers import WIDTH, Memory, check_calls, memory_actor
from helpers import STORED, import_torch, run_python
from hypothesis import given
from hypothesis import strategies as st
from stored_actors import ACTORS, CHECKS

import ringkernel as rk
from ringkernel._core import actor_file
from ringkernel._core.spelling import from_json, to_json
from ringkernel._lowering.graph.scalars import FUNCTIONS

HEAD = struct.Struct("<16sQQQ")


class Tracker:
    """It has a loop on a condition, a check, complex state, a choice, defaults and an emit."""

    def __init__(self):
        self.spectrum, self.history = np.zeros(5, "c8"), np.zeros((4, 8), "f4")
        self.calls, self.mode, self.loud = 0, "slow", rk.Emit("i8")

    def hear(self, x: Annotated[np.ndarray, ("f4", 8)], gain: float = np.inf, slot: int = 1):
        self.history[slot] = x
        self.spectrum += np.fft.rfft(x)
        level, halvings = min(float(np.abs(x).sum()), gain), 0
        while level > 1:
            level, halvings = level / 2, halvings + 1
        self.calls += 1
        self.mode = "fast" if halvings > 2 else "slow"
        if self.mode == "fast":
            self.loud(self.calls)
        return {"level": level, "peak": np.abs(self.spectrum).max(), "$": np.sort(self.history[1])}


def check_object(runtime, actor):
    kernel, twin = runtime.launch(actor, threads=32), Tracker()
    for n in range(3):
        x, more = np.sin(np.arange(8, dtype="f4") + n) * (n + 0.5), [{}, {"gain": 3}, {}][n]
        found, expected = kernel.methods.hear(x, **more), twin.hear(x, **more)
        assert list(found) == list(expected)
        for name in found:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)
    assert kernel.receive(0) == ("loud", twin.loud.values[0])
    with pytest.raises(rk.HandlerError, match=r"out of bounds .* at test_files\.py:\d+"):
        kernel.methods.hear(x, slot=4)


def check_model(runtime, actor):
    check_calls(runtime.launch(actor, blocks=1, threads=32).methods.forward, Memory())
    check_calls(actor, Memory())


def built_in():
    with rk.Runtime("cpu") as runtime:
        return runtime.launch("vector_add").actor


def check_built_in(runtime, actor):
    assert runtime.launch(actor).call("vector_add", ([1, 2], [3, 5])).tolist() == [4, 7]


KINDS = ACTORS | {
    "model": (memory_actor, check_model),
    "object": (lambda: rk.compile(Tracker()), check_object),
    "built_in": (built_in, check_built_in),
}
STORED_KINDS = CHECKS | {name: check for name, (_, check) in KINDS.items()}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "actor.rk"


def parts_of(data):
    _, _, length, _ = HEAD.unpack_from(data)
    return json.loads(data[HEAD.size :][:length]), data[HEAD.size + length : -32]


def sealed(description, data):
    """As docs/internals/formats.md has it."""
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    body = HEAD.pack(b"\x89rk actor\r\n\x1a\n\0\0\0", 1, len(text), len(data)) + text + data
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize("name", [*KINDS, "from_torch"])
def test_a_stored_file_loads_and_answers(runtime, name):
    STORED_KINDS[name](runtime, rk.load(STORED / f"{name}-1.rk"))


@pytest.mark.parametrize("name", KINDS)
def test_an_actor_comes_back_from_its_file_which_has_no_path_and_no_private_code(name, file):
    make, check = KINDS[name]
    (actor := make()).save(file)
    loaded, data = rk.load(str(file)), file.read_bytes()
    assert (type(loaded), repr(loaded)) == (type(actor), repr(actor))
    with rk.Runtime("cpu") as runtime:
        check(runtime, pickle.loads(pickle.dumps(loaded)))
    text = json.dumps(parts_of(data)[0])
    assert re.findall(r"(?<![\w/])/\w+/\S*|#include|rk::(?!py::|least|most|emits::)\w+", text) == []
    loaded.save(file)
    assert file.read_bytes() == data or name in ("model", "object")  # Loops get new numbers.


def test_a_checkpoint_of_an_actor_fits_the_one_from_its_file(runtime):
    actor = rk.load(STORED / "model-1.rk")
    kernel = runtime.launch(actor, restore=STORED / "compiled-1.checkpoint", blocks=1, threads=32)
    (reference := Memory()).forward(np.ones(WIDTH), 2)
    check_calls(kernel.methods.forward, reference)


def test_the_functions_that_stored_graphs_may_name_are_all_there():
    names = json.loads((STORED / "functions-1.json").read_text())
    assert set(names) - set(FUNCTIONS) == set()


def test_a_model_runs_without_pytorch_or_its_source_and_names_only_the_lines_file(backend, file):
    torch = import_torch()

    class Lookup(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Parameter(torch.arange(400.0).reshape(4, 100) / 8)
            self.register_buffer("total", torch.zeros(100))

        def forward(self, row):
            self.total += self.table.index_select(0, row)[0]
            return self.total[:2].clone()

    rk.compile(Lookup(), torch.tensor([0]), weights_as="float16").save(file)
    assert os.path.dirname(__file__).encode() not in file.read_bytes()
    run_python(
        f"""
        import sys
        sys.modules["torch"] = sys.modules["onnx"] = None
        actor = rk.load({str(file)!r})
        assert actor.conversion.weights == ("table",)
        with rk.Runtime() as runtime:
            model = runtime.launch(actor, threads=32).methods
            assert [model.forward([n]).tolist() for n in (1, 2)] == [[12.5, 12.625], [37.5, 37.75]]
            with pytest.raises(rk.HandlerError, match=r"at test_files.py:[0-9]+$"):
                model.forward([4])
        """,
        backend,
    )


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("/home/a b/net.py:7", "net.py:7"),
        (r"C:\Users\a\net.py:7", "net.py:7"),
        (
            "Gather (node '/embed/Gather', /srv/it's/net.py:7)",
            "Gather (node '/embed/Gather', net.py:7)",
        ),
        ("Gather (the node for 'a/b:0')", "Gather (the node for 'a/b:0')"),
    ],
)
def test_a_line_loses_its_folder_and_a_nodes_name_stays_whole(where, kept, file):
    state = memory_actor().__getstate__()
    state["nodes"] = [(*node[:-1], where) for node in state["nodes"]]
    (actor := rk.Compiled.__new__(rk.Compiled)).__setstate__(state)
    actor.save(file)
    assert {node[-1] for node in rk.load(file).__getstate__()["nodes"]} == {kept}


def test_bodies_in_files_are_saved_and_headers_of_the_users_are_refused(runtime, tmp_path, file):
    (body := tmp_path / "body.cu").write_text("reply = SEVEN;")
    (header := tmp_path / "seven.h").write_text("#define SEVEN 7\n")
    handlers = {"go": rk.Handler(body, reply="i4")}
    folders = {"include_dirs": tmp_path, "options": ["-I", str(tmp_path), f"-I{tmp_path}", "-DX"]}
    rk.Actor(handlers, preamble=[header, "#include <cstdint>"], **folders).save(file)
    saved = file.read_bytes()
    for actor in [
        rk.Actor(handlers, preamble='#include "seven.h"'),
        rk.Actor(handlers, preamble="#include NAME", defines={"NAME": '"seven.h"'}),
        rk.Actor(handlers, options=["--pre-include", str(header)]),
        rk.Actor({"go": rk.Handler("")}, link=f'#include "{header}"\n'),
        rk.Stencil("u(0, 1) * SEVEN", shape=(4, 4), preamble=f'#include "{header}"'),
    ]:
        with pytest.raises(
            rk.ActorFileError, match=r"includes .*seven\.h: give that in `preamble`"
        ):
            actor.save(file)
    with pytest.raises(rk.ActorFileError, match="taken from one that the library made"):
        rk.Actor(memory_actor().handlers).save(file)
    body.unlink(), header.unlink()
    assert file.read_bytes() == saved
    assert bytes(tmp_path) not in saved
    assert runtime.launch(rk.load(file)).call("go") == 7


@pytest.mark.gpu
def test_linked_ptx_is_saved(file):
    pickle.loads((STORED / "linked_ptx-1.pickle").read_bytes()).save(file)
    with rk.Runtime("cuda") as runtime:
        for each in (file, STORED / "linked_ptx-1.rk"):
            assert runtime.launch(rk.load(each)).call("go") == 7


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, file, monkeypatch):
    file.write_bytes(b"old")
    file.chmod(0o640)

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space left.*actor\.rk"):
            memory_actor().save(file)
    with pytest.raises(rk.ActorFileError, match="not a plain file"):
        memory_actor().save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent/actor\.rk"):
        memory_actor().save(tmp_path / "absent" / "actor.rk")
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], b"old")
    (link := tmp_path / "link").symlink_to(file)
    memory_actor().save(link)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert rk.load(file).weights == memory_actor().weights


def test_a_failed_write_names_the_path_as_it_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rk.Runtime("cpu") as runtime:
        kernel = runtime.launch("echo")
        for write in (kernel.actor.save, kernel.checkpoint):
            with pytest.raises(FileNotFoundError) as caught:
                write("absent/file")
            assert caught.value.filename == "absent/file"


@given(st.data())
def test_any_damage_is_refused_by_name(tmp_path_factory, data):
    whole = bytearray((STORED / "network-1.rk").read_bytes())
    at = data.draw(st.integers(0, 48) | st.integers(0, len(whole) - 1))
    flipped = whole[:at] + bytes([whole[at] ^ 1 << data.draw(st.integers(0, 7))]) + whole[at + 1 :]
    file = tmp_path_factory.getbasetemp() / "hurt.rk"
    for damaged in (flipped, whole[:at], whole + b"\n", whole[:at] + whole[at + 1 :]):
        file.write_bytes(damaged)
        with pytest.raises(rk.ActorFileError, match=r"hurt\.rk"):
            rk.load(file)


def test_the_wrong_kind_of_file_is_told_for_what_it_is(tmp_path, file):
    good = (STORED / "model-1.rk").read_bytes()
    for data, words in [
        ((STORED / "compiled-1.checkpoint").read_bytes(), "a checkpoint"),
        ((STORED / "compiled-1.pickle").read_bytes(), "a pickle"),
        (b"\x08\x09\x12", "an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (good.replace(b"\r\n", b"\n"), "text mode"),
        (good[:16] + struct.pack("<Q", 2) + good[24:], "format 2, .* upgrade"),
        (good[:32] + struct.pack("<Q", 2**60) + good[40:], "claims 1,152,921,504,606,"),
        (b"", "cut short"),
    ]:
        file.write_bytes(data)
        with pytest.raises(rk.ActorFileError, match=rf"actor\.rk .*{words}"):
            rk.load(file)
    os.truncate(file, 1 << 40)  # It would take hours to read.
    os.mkfifo(tmp_path / "pipe")
    for path in (file, tmp_path, tmp_path / "pipe"):
        with pytest.raises(rk.ActorFileError, match=str(path)):
            rk.load(path)
    with pytest.raises(FileNotFoundError):
        rk.load(tmp_path / "absent.rk")


def places_in(value, place=()):
    yield place, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*place, key))


def changed(description, place, new):
    outer = description = copy.deepcopy(description)
    for key in place[:-1]:
        outer = outer[key]
    outer[place[-1]] = new
    return description


@pytest.mark.parametrize("name", ["model", "network", "stencil", "cpp"])
def test_an_absurd_size_under_a_right_checksum_is_refused(name, file):
    description, data = parts_of((STORED / f"{name}-1.rk").read_bytes())
    file.write_bytes(sealed(description, data))
    assert rk.load(file).handlers
    # Nothing is allocated by `vector_floats`.
    sizes = [
        place
        for place, value in places_in(description)
        if type(value) is int and value > 1 and place[-1] != "vector_floats"
    ]
    assert len(sizes) >= 3
    loaded = []
    for place in sizes:
        file.write_bytes(sealed(changed(description, place, 2**45), data))
        try:
            loaded.append((place, rk.load(file)))
        except rk.ActorFileError as error:
            assert "actor.rk is damaged" in str(error)  # noqa: PT017
    assert loaded == []


@given(st.data())
def test_a_wrong_description_raises_no_other_error(tmp_path_factory, data):
    name = data.draw(st.sampled_from(sorted(KINDS)))
    description, arrays = parts_of((STORED / f"{name}-1.rk").read_bytes())
    places = [place for place, _ in places_in(description) if place]
    file = tmp_path_factory.getbasetemp() / "wrong.rk"
    for new in (None, -1, "x", [], {"$no": 1}):
        place = places[data.draw(st.integers(0, len(places) - 1))]
        file.write_bytes(sealed(changed(description, place, new), arrays))
        try:
            assert isinstance(rk.load(file), rk.Actor)
        except rk.ActorFileError as error:
            assert "wrong.rk" in str(error)  # noqa: PT017


def test_a_small_file_cannot_claim_its_bytes_over_and_over(file):
    description, data = parts_of((STORED / "model-1.rk").read_bytes())
    weights = description["actor"]["weights"]
    weights |= {f"copy {n}": weights["mix.weight"] for n in range(1000)}
    file.write_bytes(sealed(description, data))
    with pytest.raises(rk.ActorFileError, match="its arrays claim over 256 times"):
        rk.load(file)
    actor_file.write(file, {"all": [np.arange(64)] * 1000})
    with actor_file.reading(file) as (found, _):
        assert np.sum(found["all"]) == 1000 * 2016


def test_a_description_without_end_is_refused(file):
    file.write_bytes(sealed(b"[" * 10**6, b""))
    with pytest.raises(rk.ActorFileError, match="description is wrong"):
        rk.load(file)


plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers() | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text("$a") | st.tuples(st.integers()), inner)
    ),
    max_leaves=8,
)


@given(plain_data)
def test_plain_data_is_spelled_in_standard_json_and_comes_back(value):
    text = to_json(value, pytest.fail)
    json.loads(text, parse_constant=pytest.fail)
    assert repr(from_json(text, pytest.fail)) == repr(value)


def test_an_array_is_stored_once_however_often_it_is_named(file):
    array = np.arange(60_000, dtype=">i2").reshape(3, -1).T
    actor_file.write(file, {"all": [array] * 9, "none": np.zeros((0, 2)), "one": np.float16(2)})
    assert file.stat().st_size < 2 * array.nbytes
    with actor_file.reading(file) as (found, _):
        assert all(np.array_equal(each, array) for each in found["all"])
        assert (found["none"].shape, type(found["one"])) == ((0, 2), np.float16)
