"""The actors that `rk.compile` makes: of a model, and of an object."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from .._core.signature import Interface
from .._core.types import describe_or_none
from .._definitions.actor import Actor
from .._definitions.definition import Definition, Target
from .._kernel.methods import Functions
from .._lowering.graph import Methods, Program
from .._lowering.graph.validate import validate
from .attributes import Attributes, ObjectLayout
from .conversion import Conversion
from .halves import shown, stored
from .layout import Layout
from .messages import field_names
from .specialise import RESUME, handler_for, handlers_for, specialise
from .stored import from_data, methods_from_data, methods_to_data, to_data, without_folders
from .weights import ProgramWeights, replaceable


@dataclass(frozen=True, init=False, repr=False)
class Compiled(Actor[Interface]):
    """An actor whose handler "forward" calls the model, and whose "reset" puts its state back.

    `kernel.update` takes a dict with all of the weights, by the names in `weights`.
    """

    _KIND: ClassVar[str] = "model"

    def __init__(self, program: Program, conversion: Conversion | None = None) -> None:
        layout = Layout(program)
        handlers = handlers_for(layout.messages.request, layout.messages.reply)
        handlers["forward"] = handlers["forward"]._described(layout.messages.signature, ())
        super().__init__(handlers, state=layout.state, resume=RESUME)
        definition = replace(self._definition, state_format=ProgramWeights(layout))
        vars(self).update(_definition=definition, _layout=layout, _host_state=program.first_state())
        vars(self)["_conversion"] = conversion

    @property
    def _program(self) -> Program:
        program: Program = vars(self)["_layout"].program
        return program

    @property
    def weights(self) -> Mapping[str, tuple[int, ...]]:
        """The shape of each weight that can be replaced, by its name."""
        return {name: node.shape for name, node in replaceable(self._program).items()}

    @property
    def conversion(self) -> Conversion | None:
        """What `weights_as` did when the model was compiled, if it was given."""
        conversion: Conversion | None = vars(self)["_conversion"]
        return conversion

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Runs the model on the host, in NumPy. Its state here is apart from any kernel's."""
        program, state = self._program, vars(self)["_host_state"]
        function = Functions("the model", self.handlers)["forward"]
        request = function.request_for(*arguments, **keywords)
        values = request if len(program.inputs) > 1 else [request]
        inputs = {
            name: stored(value, node, program.halves.get(("input", name)), f"the input {name!r}")
            for (name, node), value in zip(program.inputs.items(), values, strict=False)
        }
        outputs, following = program.run(inputs, state)
        state.update(following)
        outputs = {n: shown(x, program.halves.get(("output", n))) for n, x in outputs.items()}
        reply = {field: outputs[name][()] for name, field in field_names(outputs).items()}
        return function.result_for(reply if len(reply) > 1 else next(iter(reply.values()), None))

    def reset(self) -> None:
        """Puts back the state that calls on the host have changed."""
        vars(self)["_host_state"].update(self._program.first_state())

    def _specialise(self, target: Target) -> Definition:
        layout = vars(self)["_layout"]
        return specialise(self._definition, layout.boundary(), target, layout.packing.digest)

    def _to_file(self) -> dict[str, Any]:
        return without_folders(Compiled.__getstate__(self))

    @classmethod
    def _from_file(cls, data: dict[str, Any]) -> "Compiled[Any]":
        validate([program := from_data(data)])
        return cls(program, Conversion(**report) if (report := data["conversion"]) else None)

    def __getstate__(self) -> dict[str, Any]:
        return to_data(self._program) | {"conversion": self.conversion and asdict(self.conversion)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        program, report = from_data(state), state.get("conversion")
        Compiled.__init__(self, program, Conversion(**report) if report else None)

    def __repr__(self) -> str:
        request, reply = map(describe_or_none, self.handlers["forward"]._dtypes())
        count = sum(map(math.prod, self.weights.values()))
        converted = f"; {self.conversion}" if self.conversion else ""
        return f"<Compiled {request} -> {reply} with {count:,} weights{converted}>"


@dataclass(frozen=True, init=False, repr=False)
class CompiledObject(Actor[Interface]):
    """An actor with a handler for each public method of an object, and its attributes as state."""

    _KIND: ClassVar[str] = "object"

    def __init__(self, methods: Methods) -> None:
        layout = ObjectLayout(methods)
        handlers = {
            name: handler_for(n, each.request, each.reply, each.sends)._described(
                each.signature, ()
            )
            for n, (name, each) in enumerate(layout.messages.items())
        }
        super().__init__(handlers, emits=layout.emits, sends=layout.sends, resume=RESUME)
        definition = replace(self._definition, state=layout.state, state_format=Attributes(layout))
        vars(self).update(_definition=definition, _layout=layout)

    @property
    def weights(self) -> Mapping[str, tuple[int, ...]]:
        """The shape of each weight of the models in it, by its name."""
        return {
            name: node.shape for name, node in replaceable(vars(self)["_layout"].common).items()
        }

    def _specialise(self, target: Target) -> Definition:
        layout, definition = vars(self)["_layout"], self._definition
        boundary = layout.boundary(target.instances)
        specialised = specialise(definition, boundary, target, layout.packing.digest)
        fixed = ("what was fixed when it was compiled", definition.state_format.layout)
        return replace(specialised, facts=(*specialised.facts, fixed))

    def _to_file(self) -> dict[str, Any]:
        return without_folders(CompiledObject.__getstate__(self))

    @classmethod
    def _from_file(cls, data: dict[str, Any]) -> "CompiledObject[Any]":
        validate((methods := methods_from_data(data)).programs.values())
        return cls(methods)

    def __getstate__(self) -> dict[str, Any]:
        return methods_to_data(vars(self)["_layout"].methods)

    def __setstate__(self, state: dict[str, Any]) -> None:
        CompiledObject.__init__(self, methods_from_data(state))
