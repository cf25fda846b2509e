"""What a user's type checker must see. Nothing runs this: `make lint` gives it to mypy."""

from typing import Any, assert_type

import ringkernel as rk
import ringkernel.ray


class Counter:
    def __init__(self) -> None:
        self.total = 0.0

    def add(self, value: float = 1.0) -> float:
        self.total += value
        return self.total


class Subclass(rk.Actor):
    pass


async def the_methods_are_the_class(runtime: rk.Runtime, actor: rk.Actor[Counter]) -> None:
    kernel = runtime.launch(actor)
    assert_type(kernel, rk.Kernel[Counter])
    assert_type(kernel.methods.add(2), float)
    assert_type(kernel[0].methods, Counter)
    assert_type(kernel[0].kernel.actor, rk.Actor[Counter])
    assert_type((await runtime.alaunch(actor)).methods, Counter)
    kernel.methods.subtract(2)  # type: ignore[attr-defined]
    kernel.methods.add("two")  # type: ignore[arg-type]
    bare_annotations_take_anything(runtime, actor, kernel, kernel[0])


def so_are_a_compiled_objects(runtime: rk.Runtime) -> None:
    actor = rk.compile(Counter())
    assert_type(actor, rk.CompiledObject[Counter])
    kernel = runtime.launch(actor, instances=2)
    assert_type(kernel, rk.Kernel[Counter])
    assert_type(kernel.methods, Counter)
    assert_type(kernel[1], rk.Instance[Counter])
    assert_type(kernel[1].methods.add(value=2), float)
    kernel[1].methods.add(amount=2)  # type: ignore[call-arg]
    assert_type(runtime.launch(rk.compile("model.onnx")).methods, Any)


def so_are_a_clusters(runtime: ringkernel.ray.Runtime, actor: rk.Actor[Counter]) -> None:
    assert_type(runtime.launch(actor).methods, Counter)
    assert_type(runtime.launch(actor)[0].methods, Counter)
    assert_type(runtime.launch(rk.compile(Counter())).methods, Counter)


def bare_annotations_take_anything(
    runtime: rk.Runtime, actor: rk.Actor, kernel: rk.Kernel, instance: rk.Instance
) -> None:
    assert_type(kernel.methods, Any)
    assert_type(instance.methods, Any)
    assert_type(runtime.launch(actor).methods, Any)
    assert_type(runtime.launch("echo").methods, Any)
    assert_type(runtime.launch(rk.Actor({})).methods, Any)
    assert_type(runtime.launch(Subclass({})).methods, Any)
    assert_type(runtime.get_kernel("name").methods, Any)
