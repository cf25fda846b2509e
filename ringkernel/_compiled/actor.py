"""Compiled: the actor that runs a program."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._core.convert import to_array
from .._core.types import describe
from .._definitions.actor import Actor
from .._definitions.definition import Definition, Target
from .._kernel.methods import Functions
from .._lowering.graph import Program
from .layout import Layout, field_names
from .specialise import RESUME, handlers_for, specialise
from .stored import from_data, to_data
from .weights import ProgramWeights


@dataclass(frozen=True, init=False, repr=False)
class Compiled(Actor):
    """An actor whose handler "forward" calls the model, and whose "reset" puts its state back.

    `kernel.update` takes a dict with all of the weights, by the names in `weights`.
    """

    def __init__(self, program: Program) -> None:
        layout = Layout(program)
        handlers = handlers_for(layout.request, layout.reply)
        handlers["forward"] = handlers["forward"]._described(layout.signature, ())
        super().__init__(handlers, state=layout.state, resume=RESUME)
        definition = replace(self._definition, state_format=ProgramWeights(layout))
        vars(self).update(_definition=definition, _layout=layout, _host_state=program.first_state())

    @property
    def _program(self) -> Program:
        program: Program = vars(self)["_layout"].program
        return program

    @property
    def weights(self) -> Mapping[str, tuple[int, ...]]:
        """The shape of each weight that can be replaced, by its name."""
        weights = self._program.weights.items()
        return {name: weight.node.shape for name, weight in weights if weight.is_replaceable}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Runs the model on the host, in NumPy. Its state here is apart from any kernel's."""
        program, state = self._program, vars(self)["_host_state"]
        function = Functions("the model", self.handlers)["forward"]
        request = function.request_for(*arguments, **keywords)
        values = request if len(program.inputs) > 1 else [request]
        inputs = {
            name: to_array(node.dtype, value, f"the input {name!r}", node.shape)
            for (name, node), value in zip(program.inputs.items(), values, strict=False)
        }
        outputs, following = program.run(inputs, state)
        state.update(following)
        reply = {field: outputs[name][()] for name, field in field_names(outputs).items()}
        return function.result_for(reply if len(reply) > 1 else next(iter(reply.values()), None))

    def reset(self) -> None:
        """Puts back the state that calls on the host have changed."""
        vars(self)["_host_state"].update(self._program.first_state())

    def _specialise(self, target: Target) -> Definition:
        layout = vars(self)["_layout"]
        return specialise(self._definition, layout.boundary(), target, layout.digest)

    def __getstate__(self) -> dict[str, Any]:
        return to_data(self._program)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Compiled.__init__(self, from_data(state))

    def __repr__(self) -> str:
        types = self.handlers["forward"]._dtypes()
        request, reply = ("None" if dtype is None else describe(dtype) for dtype in types)
        count = sum(map(math.prod, self.weights.values()))
        return f"<Compiled {request} -> {reply} with {count:,} weights>"
