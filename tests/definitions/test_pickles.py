"""Pickles keep loading, on any installation and in every later release."""

import copy
import dataclasses
import io
import pickle

import numpy as np
import pytest
from helpers import STORED
from stored_actors import ACTORS, CHECKS, RAMP, WEIGHTS

import ringkernel as rk
from ringkernel._core.paths import CUDA_SRC

nn, ops = rk.nn, rk.ops


class Named(rk.Actor):
    def __init__(self, label):
        super().__init__({"one": rk.Handler("reply = 1;", reply="i4")})
        self.label = label


class Blur(rk.Stencil):
    def __init__(self, label):
        super().__init__("u(0, 1)", shape=(4, 4))
        self.label = label


def stored(name):
    return pickle.loads((STORED / f"{name}-1.pickle").read_bytes())


@pytest.mark.parametrize("name", CHECKS)
def test_an_actor_of_the_first_release_loads_and_answers(runtime, name):
    CHECKS[name](runtime, stored(name))


@pytest.mark.parametrize("name", ACTORS)
def test_a_stored_actor_is_the_one_that_its_arguments_make_today(name):
    made = ACTORS[name][0]()
    if name != "python":  # A translation names the file and the lines that it came from.
        assert stored(name) == made
    for twin in (pickle.loads(pickle.dumps(made)), copy.copy(made), copy.deepcopy(made)):
        assert (twin, hash(twin)) == (made, hash(made))


def test_the_built_in_actor_of_a_kernel_of_the_first_release_answers(runtime):
    assert runtime.launch(stored("launched_echo")).call("echo", b"abc").tobytes() == b"abc"


@pytest.mark.gpu
def test_an_actor_of_the_first_release_keeps_its_linked_ptx():
    with rk.Runtime("cuda") as runtime:
        assert runtime.launch(stored("linked_ptx")).call("go") == 7


def test_the_other_values_of_the_first_release_load(runtime):
    status, usage, letter, config, time, vector, tensor, error, handler, phase, value = stored(
        "values"
    )
    assert isinstance(status, rk.Status)
    assert dataclasses.astuple(usage) == (1, 2, 3, 4, 5, 6, 7)
    assert letter == rk.DeadLetter("a", "b", "go", 0, 1.5, "cycle")
    assert config == rk.LaunchConfig((2, 3), 64, shared_bytes=8)
    assert (time.runs, time.seconds, error.code, error.index) == (2, 0.5, 3, 4)
    assert (vector, tensor) == (rk.Vector("f4", 3), rk.Tensor("i8", 2, readonly=True))
    assert handler == rk.Handler("reply = 1;", reply="i4")
    assert phase == rk.Phase("", reduces={"x": ("sum", "f4")})
    expected = np.maximum(WEIGHTS["in.weight"] @ RAMP[-4:], 0)
    found = runtime.launch(nn.Network(value)).call("forward", RAMP[-4:])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["stencil", "network", "worker"])
def test_a_library_actor_is_pickled_without_the_librarys_code_or_its_path(runtime, name):
    data = pickle.dumps(runtime.launch(ACTORS[name][0](), blocks=2).actor)
    assert [word for word in (bytes(CUDA_SRC), b"#include", b"rk::", b"ctx") if word in data] == []


@pytest.mark.parametrize("kind", [Named, Blur])
def test_a_subclass_keeps_its_own_attributes(kind):
    loaded = pickle.loads(pickle.dumps(kind("mine")))
    assert (type(loaded), loaded.label, loaded) == (kind, "mine", kind("mine"))


def test_pickles_name_only_classes_that_keep_their_names(tmp_path):
    """A name that is added here must load in every later release."""

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    (tmp_path / "body.cu").write_text("")
    from_a_file = rk.Actor({"go": rk.Handler(tmp_path / "body.cu")}, include_dirs=tmp_path)
    names, values = set(), [*(make() for make, _ in ACTORS.values()), from_a_file]
    values += [stored("values"), stored("linked_ptx")]
    assert Watcher(io.BytesIO(pickle.dumps(values))).load()[len(ACTORS)] == from_a_file
    public = {f"{module.__name__}.{name}" for module in (rk, nn, ops) for name in module.__all__}
    assert {name for name in names - public if not name.startswith("numpy")} == {
        *("ringkernel._code.Binary", "ringkernel._code.Code", "ringkernel._state.PhaseTime"),
        *(f"ringkernel.nn._graph.{name}" for name in ("Input", "Value", "Weight")),
        *(f"ringkernel.nn._model.{name}" for name in ("Layer", "Model", "Place")),
    }
