"""From a whole model to a Program, or to one error that lists all of its problems."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from ...._core.code import RefusalError
from ...._core.errors import CompileError
from ...._core.halves import Half
from ...._core.signature import Signature
from ...graph import FLOAT32, Node, Program, narrow
from ...graph.halves import halves_in
from ...graph.program import Role
from .examples import by_name, read_input
from .files import half_of, read_model
from .schemas import OLDEST_OPSET
from .sources import Sources
from .values import NO_STRINGS, Classes, Labels, RefusedError, problems_in, without_span
from .walk import Walk, functions_of, opsets_of


def lower(model: Any, examples: Sequence[Any], keywords: Mapping[str, Any]) -> Program:
    """`model` is a ModelProto, or the path of a file."""
    model = read_model(model)
    graph, sources = model.graph, Sources()
    _check_header(model)
    inputs = _read_inputs(graph, examples, keywords, sources)
    try:
        results = Walk(sources, functions_of(model), opsets_of(model)).graph(
            graph, inputs, ChainMap()
        )
    except RefusedError as error:
        raise _refusal(error.problems) from None
    results = list(map(_as_output, results))
    names = [each.name for each in graph.output]
    problems = problems_in((*inputs.values(), *results)) + [
        f"output {name!r}: only tensors can be outputs, not sequences or empty optionals"
        for name, result in zip(names, results, strict=True)
        if not isinstance(result, Node | RefusedError)
    ]
    if problems:
        raise _refusal(problems)
    outputs = dict(zip(names, sources.checked(results), strict=True))
    halves: dict[Role, Half] = {("input", name): half for name, half in sources.halves.items()}
    for name, code in _types_of(model, outputs.values()).items():
        if (half := half_of(code)) and outputs[name].dtype == FLOAT32:
            outputs[name], halves["output", name] = narrow(outputs[name], half), half
    weights, unused = sources.weights(outputs.values())
    parameters = tuple((name, name) for name in sources.inputs)
    signature = Signature(parameters, names[0] if len(names) == 1 else tuple(names))
    aliases, given = dict[str, str | None].fromkeys(unused), sources.examples()
    return Program(sources.inputs, outputs, signature, weights, {}, aliases, given, halves=halves)


def _types_of(model: Any, outputs: Iterable[Node]) -> dict[str, int]:
    """Of its outputs. Nodes are float32 where the file has halves, so they cannot tell."""
    is_declared = all(each.type.tensor_type.elem_type for each in model.graph.output)
    if not is_declared and halves_in(outputs):
        model = onnx.shape_inference.infer_shapes(model)
    return {each.name: each.type.tensor_type.elem_type for each in model.graph.output}


def _as_output(value: Any) -> Any:
    if isinstance(value, Labels):
        return value.places
    if isinstance(value, Classes):
        return RefusedError([f"an initializer: {NO_STRINGS}"])
    try:
        return without_span(value)
    except RefusedError as error:
        return error


def _refusal(problems: Iterable[str]) -> CompileError:
    lines = "".join(f"\n  {each}" for each in dict.fromkeys(problems))
    return CompileError(f"the ONNX model cannot be compiled:{lines}")


def _check_header(model: Any) -> None:
    version = opsets_of(model).get("", OLDEST_OPSET)
    if version < OLDEST_OPSET:
        advice = "Export it again, or use onnx.version_converter"
        raise _refusal([f"its opset is {version}, and the oldest supported is 7. {advice}"])
    if version > onnx.defs.onnx_opset_version():
        raise _refusal([f"its opset, {version}, is too new for onnx {onnx.__version__}"])
    names = [each.name for each in (*model.graph.input, *model.graph.output)]
    # Protobuf gives bytes for text that is not UTF-8.
    if not all(name and isinstance(name, str) for name in names):
        raise _refusal(["the model is damaged: an input or an output has no name"])


def _read_inputs(
    graph: Any, examples: Sequence[Any], keywords: Mapping[str, Any], sources: Sources
) -> dict[str, Node | RefusedError]:
    # Older files list their initializers among the inputs.
    stored = {each.name for each in graph.initializer}
    declared = {each.name: each.type for each in graph.input if each.name not in stored}
    given = by_name(list(declared), examples, keywords)
    inputs: dict[str, Node | RefusedError] = {}
    for name, kind in declared.items():
        try:
            inputs[name] = sources.add_input(name, *read_input(kind, given.get(name)))
        except RefusalError as error:
            inputs[name] = RefusedError([f"input {name!r}: {error}"])
    return inputs
