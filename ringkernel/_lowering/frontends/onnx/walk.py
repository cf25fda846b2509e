"""Lowers the nodes of a graph in order, and those of its subgraphs and functions."""

import functools
import graphlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import onnx

from ...._core.code import RefusalError, require
from ...._core.errors import HandlerError
from ...graph import Node, constant, known, located
from . import schemas
from .files import stored_of
from .lines import place_of
from .op import Op
from .rules import RULES, SPAN_RULES, with_labels
from .sources import MAX_CONSTANT, Sources
from .values import (
    NO_STRINGS,
    Classes,
    Labels,
    RefusedError,
    Span,
    Value,
    problems_in,
    without_span,
)

Scope: TypeAlias = ChainMap[str, Any]  # Of each name, a Value or what values.py has besides.

# What a rule raises on inputs or attributes that break ONNX's own rules.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


def opsets_of(owner: Any) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _key(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    return _domain(domain), name, overload


def functions_of(model: Any) -> dict[tuple[str, str, str], Any]:
    return {_key(each.domain, each.name, each.overload): each for each in model.functions}


def _subgraphs(node: Any) -> list[Any]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _names_read(node: Any) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in _subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for each in graph.node for name in each.output)
        inside = [name for each in graph.node for name in _names_read(each)]
        yield from (name for name in (*inside, *(x.name for x in graph.output)) if name not in own)


def _in_order(nodes: Sequence[Any]) -> list[Any]:
    """A file should list each node after those that it reads, but some tools do not."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    if len(makers) != sum(bool(name) for node in nodes for name in node.output):
        raise RefusedError(["the model is damaged: two of its nodes give values of one name"])
    needs = {
        n: [makers[name] for name in _names_read(node) if name in makers]
        for n, node in enumerate(nodes)
    }
    if all(each < n for n, earlier in needs.items() for each in earlier):
        return list(nodes)
    try:
        return [nodes[n] for n in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise RefusedError(["the model is damaged: its nodes form a circle"]) from None


def _look_up(scope: Scope, name: str) -> Any:
    if name and name not in scope:
        return RefusedError([f"the model is damaged: nothing in it gives {name!r}"])
    return scope[name] if name else None


def _folded(value: Value) -> Value:
    """Shape arithmetic leaves only its results in the graph."""
    if isinstance(value, Node) and value.kind != "constant" and value.size <= MAX_CONSTANT:
        array = known(value)
        return value if array is None else constant(array)
    return value


def _with_fixed_lengths(op: Op, inputs: Sequence[Value | Span]) -> Any:
    """It runs while a later node is lowered, so it puts its own place on its problems."""
    try:
        with located(op.place):
            return RULES[op.name](op, *map(without_span, inputs))
    except RefusedError:
        raise
    except (RefusalError, *_MALFORMED) as error:
        raise RefusedError([f"{op.place}: {error}"]) from None


@dataclass(frozen=True)
class Walk:
    """The model's graph, or one call of a function."""

    sources: Sources
    functions: Mapping[tuple[str, str, str], Any]
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = field(default_factory=dict)  # The call's attributes.
    calls: tuple[tuple[str, str, str], ...] = ()
    defined_op: str = ""  # The place of the user's node, inside ONNX's definition of its op.

    def graph(self, graph: Any, given: Mapping[str, Any], outer: Scope) -> list[Any]:
        """Its outputs, of which any may be a RefusedError."""
        scope = outer.new_child()
        named = [(each.name, each) for each in graph.initializer]
        for name, tensor in (*named, *((x.values.name, x) for x in graph.sparse_initializer)):
            if isinstance(tensor, onnx.TensorProto) and tensor.data_type == tensor.STRING:
                scope[name] = Classes(tuple(tensor.dims))
                continue
            try:
                array, half = stored_of(tensor)
                scope[name] = self.sources.tensor(
                    name, array, is_parameter=True, has_name=True, half=half
                )
            except RefusalError as error:
                scope[name] = RefusedError([f"an initializer: {error}"])
        scope.update(given)
        return self._nodes(graph.node, [each.name for each in graph.output], scope)

    def _subgraph(self, outer: Scope, graph: Any, inputs: Sequence[Value]) -> list[Value]:
        names = [each.name for each in graph.input]
        require(len(names) == len(inputs), f"its body has {len(names)} inputs, not {len(inputs)}")
        outputs = self.graph(graph, dict(zip(names, inputs, strict=True)), outer)
        if problems := problems_in(outputs):
            raise RefusedError(problems)
        return outputs

    def _nodes(self, nodes: Sequence[Any], outputs: Iterable[str], scope: Scope) -> list[Any]:
        for node in _in_order(nodes):
            place = self.defined_op or place_of(node)
            inputs = [_look_up(scope, name) for name in node.input]
            try:
                if problems := problems_in(inputs):
                    raise RefusedError([*problems, *self._unsupported([node])])
                with located(place):
                    results = self._node(node, place, inputs, scope)
                require(not any(node.output[len(results) :]), "it has too many outputs")
            except (RefusalError, HandlerError, *_MALFORMED) as error:
                results = [self._refusal(error, place, node, scope)] * len(node.output)
            scope.update(zip(node.output, results, strict=False))
        return [_look_up(scope, name) for name in outputs]

    def _refusal(self, error: Exception, place: str, node: Any, scope: Scope) -> RefusedError:
        captured = problems_in(scope.get(name) for name in _names_read(node))
        if isinstance(error, RefusedError):
            return RefusedError([*captured, *error.problems])
        if isinstance(error, _MALFORMED):
            return RefusedError([f"{place}: its inputs or attributes are not valid ({error!r})"])
        inside = [each for graph in _subgraphs(node) for each in graph.node]
        return RefusedError([*captured, f"{place}: {error}", *self._unsupported(inside)])

    def _unsupported(self, nodes: Iterable[Any]) -> Iterator[str]:
        """The problems that show without lowering, for nodes whose inputs could not be made."""
        for node in nodes:
            key = _key(node.domain, node.op_type, node.overload)
            try:
                if key in self.functions:
                    yield from self._inside(key)._unsupported(self.functions[key].node)
                else:
                    self._schema(node)
            except RefusalError as error:
                yield f"{self.defined_op or place_of(node)}: {error}"
            for graph in _subgraphs(node):
                yield from self._unsupported(graph.node)

    def _schema(self, node: Any) -> Any:
        domain = _domain(node.domain)
        return schemas.schema_of(domain, node.op_type, self.opsets.get(domain))

    def _inside(self, key: tuple[str, str, str]) -> "Walk":
        require(key not in self.calls, "the function calls itself")
        opsets = {**self.opsets, **opsets_of(self.functions[key])}
        return replace(self, opsets=opsets, calls=(*self.calls, key))

    def _attributes(self, node: Any) -> dict[str, Any]:
        found = {}
        for each in node.attribute:
            if not each.ref_attr_name:
                found[each.name] = each
            elif each.ref_attr_name in self.arguments:
                require(each.type != each.GRAPH, "a graph cannot be an attribute of a function")
                found[each.name] = self.arguments[each.ref_attr_name]
        return found

    def _node(self, node: Any, place: str, inputs: list[Value], scope: Scope) -> list[Any]:
        given = self._attributes(node)
        if (key := _key(node.domain, node.op_type, node.overload)) in self.functions:
            function = self.functions[key]
            defaults = {each.name: each for each in function.attribute_proto}
            return replace(self._inside(key), arguments=defaults | given)._call(function, inputs)
        schema, version = self._schema(node), self.opsets[key[0]]
        schemas.check_inputs(schema, inputs)
        attributes = schemas.read_attributes(schema, given)
        has_text = any(isinstance(each, Classes | Labels) for each in inputs)
        if schemas.has_rule(key[0], node.op_type):
            run = functools.partial(self._subgraph, scope)
            outputs, is_users = list(node.output), not self.defined_op
            op = Op(key[1], version, place, attributes, outputs, self.sources, scope, is_users, run)
            if has_text:
                return [with_labels(op, *map(without_span, inputs))]
            if op.name in SPAN_RULES:
                fixed = functools.partial(_with_fixed_lengths, op, inputs)
                if result := SPAN_RULES[op.name](op, fixed, *inputs):
                    return [result]
            inputs = list(map(without_span, inputs))
            results = RULES[op.name](op, *inputs)
            if results is not NotImplemented:
                return list(map(_folded, results if isinstance(results, tuple) else [results]))
        require(not has_text, NO_STRINGS)
        plain = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for name, attribute in given.items():
            plain.attribute.append(attribute)
            plain.attribute[-1].name = name
        inputs = list(map(without_span, inputs))
        body = schemas.body_of(schema, version, plain, inputs)
        opsets, arguments = {**self.opsets, **opsets_of(body)}, schemas.defaults_of(schema) | given
        return Walk(self.sources, {}, opsets, arguments, defined_op=place)._call(body, inputs)

    def _call(self, function: Any, inputs: Sequence[Value]) -> list[Any]:
        require(len(inputs) <= len(function.input), f"it cannot have {len(inputs)} inputs")
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        return self._nodes(function.node, function.output, ChainMap(given))
