"""Recording: one call of a module, as a Program."""

import collections
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ...._core.code import RefusalError
from ...._core.halves import Half
from ...._core.signature import Signature
from ... import graph as g
from ...graph import Node, Program, State, Weight
from ...graph.halves import halves_in
from ...graph.program import Role
from .arguments import Arguments, named_outputs
from .attributes import Attribute, arrays_of, attributes_of, is_same, place_of
from .escapes import Escapes
from .lines import current_line, line_of_error
from .memory import Kept, fills_its_storage, joined, parted, storage_of
from .modes import inference
from .numbers import of_the_same_kind
from .problems import Problem, RefusedError
from .tracer import Read, Tracer
from .values import (
    Pair,
    Tensor,
    Value,
    as_stored,
    dtype_of,
    half_of,
    input_for,
    loaded,
    stored_array_of,
)


class Held:
    """A storage of the module's, under all the names that it has there."""

    def __init__(self, tensors: dict[str, Tensor], saved: Iterable[str]) -> None:
        self.tensors = tensors
        self.places = {name: place_of(tensor) for name, tensor in tensors.items()}
        whole = [name for name, tensor in tensors.items() if fills_its_storage(tensor)]
        self.name = next((name for name in saved if name in whole), whole[0])
        self.tensor, self.first = tensors[self.name].detach(), tensors[self.name].clone()
        self.cell = Kept(self.tensor, self._value)

    @functools.cached_property
    def weight(self) -> Weight:
        dtype_of(self.first.dtype)
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            array = np.asarray(stored_array_of(self.first), order="C")
        return Weight(
            g.placeholder(array.shape, array.dtype), array, half=half_of(self.first.dtype)
        )

    def _value(self) -> Value:
        node = self.weight.node
        return parted(node) if self.first.is_complex() else loaded(node, self.first.dtype)

    def is_used(self) -> bool:
        return "weight" in vars(self)


class Recording(NamedTuple):
    program: Program
    # What the call changed that the program does not follow, such as None that became a tensor.
    unfollowed: dict[str, Attribute]
    changed_inputs: list[str]  # Those that it wrote to, and did not return.
    # The tensors that it set. True for one that the next call must find as state, and False for a
    # cache, which only the weights decide.
    set_tensors: dict[str, bool]
    left: dict[str, Node]  # In the tensors that were asked for.


def record(
    module: Any,
    arguments: Arguments,
    numbers: Mapping[str, Tensor],
    keeps_items: bool,
    as_state: Collection[str] = (),
    wanted: Collection[str] = (),
) -> Recording:
    """It calls `module`, which must be a copy. `numbers` stand for those among the examples. The
    tensors in `as_state` are state even if this call only reads them."""
    tracer, before = Tracer(arrays_of(module)), attributes_of(module)
    saved = _saved(module, before)
    held = _held(before | {name: Attribute(x, module, name) for name, x in saved.items()}, saved)
    for each in held:
        tracer.memory.add(each.tensor, each.cell)
    given, inputs = {**arguments.leaves, **numbers}, {}
    for name, example in given.items():
        if isinstance(example, torch.Tensor):
            inputs[name] = input_for(example)
            made = tracer.memory.hold(example.clone(), loaded(inputs[name], example.dtype))
            given[name] = of_the_same_kind(made, example)
    try:
        with inference(), Escapes(tracer, keeps_items), tracer:
            result = arguments.call(module, given)
        results, tree = named_outputs(result)
        outputs = {name: _output(tracer, value) for name, value in results.items()}
        after = attributes_of(module)
        states, unfollowed = _changes(tracer, held, before, after, as_state)
        left = {name: _whole(tracer, after[name].value) for name in wanted}
    except Exception as error:
        is_ours = isinstance(error, RefusalError)
        text = str(error) if is_ours else f"it raises {type(error).__name__}: {error}"
        problem = Problem(text, line_of_error(error))
        raise RefusedError([*tracer.problems, problem]) from error

    weights = {
        each.name: each.weight for each in held if each.is_used() and each.name not in states
    }
    weights = {name: each._replace(is_replaceable=name in saved) for name, each in weights.items()}
    weights |= {f"<table {n}>": each for n, each in enumerate(tracer.tables)}
    set_tensors = {}
    for name in (*states, *unfollowed) if unfollowed else ():
        if name in after and isinstance(after[name].value, torch.Tensor):
            is_cache = name not in saved and _is_cache(tracer, after[name].value, held, states)
            set_tensors[name] = not is_cache
    buffers = [name for name, _ in module.named_buffers()]
    states, needed = _needed(tracer, [*outputs.values(), *left.values()], states, buffers)
    problems = [
        *tracer.problems,
        *(tracer.unlowered[x][0] for x in needed if x in tracer.unlowered),
    ]
    varying = {*inputs.values(), *(state.node for state in states.values())}
    checks = [*tracer.checks, *_guards(tracer.reads, varying, weights.values(), problems)]
    if problems:
        # Export would freeze a changing attribute, and say nothing.
        raise RefusedError(
            each._replace(export_may_help=False) if unfollowed else each for each in problems
        )
    _attach(checks, outputs, states)

    ends = [*left.values(), *(state.following for state in states.values())]
    used = set(g.in_order([*outputs.values(), *ends]))
    weights = {name: weight for name, weight in weights.items() if weight.node in used}
    signature = Signature(arguments.parameters(inputs), tree)
    aliases, halves = _aliases(module, held, weights), _halves(given, results)
    program = Program(inputs, outputs, signature, weights, states, aliases, halves=halves)
    returned = {place_of(x) for x in results.values() if isinstance(x, torch.Tensor)}
    changed = [
        name
        for name in inputs.keys() - numbers.keys()
        if tracer.memory.cell_of(given[name]).is_written and place_of(given[name]) not in returned
    ]
    # Or cycles would keep the copy's weights, and every tensor of the call, until a collection.
    tracer.memory.cells.clear()
    for each in held:
        del each.cell
    return Recording(program, unfollowed, changed, set_tensors, left)


def _saved(module: Any, attributes: Mapping[str, Attribute]) -> dict[str, Tensor]:
    """The tensors in `state_dict()`: the module's own, even if a hook gives copies."""
    entries = module.state_dict().items()
    found = {name: attributes[name].value if name in attributes else x for name, x in entries}
    return {name: x for name, x in found.items() if isinstance(x, torch.Tensor)}


def _held(attributes: Mapping[str, Attribute], saved: Iterable[str]) -> list[Held]:
    groups: dict[int, dict[str, Tensor]] = collections.defaultdict(dict)
    for name, (value, _, _) in attributes.items():
        if isinstance(value, torch.Tensor) and len(place_of(value)) > 1:
            groups[storage_of(value)][name] = value
    return [
        Held(group, saved)
        for group in groups.values()
        if any(map(fills_its_storage, group.values()))
    ]


def _halves(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[Role, Half]:
    values: dict[Role, Any] = {("input", name): x for name, x in inputs.items()}
    values |= {("output", name): x for name, x in outputs.items()}
    tensors = {role: x for role, x in values.items() if isinstance(x, torch.Tensor)}
    return {role: half for role, x in tensors.items() if (half := half_of(x.dtype))}


def _output(tracer: Tracer, value: Any) -> Node:
    if isinstance(value, torch.Tensor):
        return as_stored(tracer.node_of(value), value.dtype)
    return g.constant(value)


def _whole(tracer: Tracer, tensor: Tensor) -> Node:
    value = tracer.memory.read(tensor)
    return joined(value) if isinstance(value, Pair) else as_stored(value, tensor.dtype)


def _is_cache(tracer: Tracer, tensor: Tensor, held: list[Held], states: Collection[str]) -> bool:
    try:
        sources = {node for node in g.in_order([_whole(tracer, tensor)]) if node.kind == "input"}
    except RefusalError:
        return False
    fixed = [each.weight for each in held if each.is_used() and each.name not in states]
    return sources <= {each.node for each in (*fixed, *tracer.tables)}


def _now_shared(held: list[Held], after: dict[str, Attribute]) -> set[str]:
    """The names that were apart and now share memory, so that the next call's write to one in
    place would reach the other."""
    groups = collections.defaultdict(list)
    for each in held:
        now = after[each.name].value if each.name in after else None
        if isinstance(now, torch.Tensor):
            groups[place_of(now)[0]].append(each)
    return {
        each.name
        for group in groups.values()
        if len(group) > 1 and any(each.cell.is_written for each in group)
        for each in group
        if place_of(after[each.name].value) != each.places[each.name]
    }


def _changes(
    tracer: Tracer,
    held: list[Held],
    before: dict[str, Attribute],
    after: dict[str, Attribute],
    as_state: Collection[str],
) -> tuple[dict[str, State], dict[str, Attribute]]:
    states, followed, shared = {}, set(), _now_shared(held, after)
    for each in held:
        now = {name: after[name].value for name in each.tensors if name in after}
        if not all(isinstance(x, torch.Tensor) for x in now.values()):
            continue
        places = {name: place_of(x) for name, x in now.items()}
        moved = [name for name in places if places[name] != each.places[name]]
        last = now.get(each.name, each.tensor)
        if moved and (
            each.name in shared
            or len({*places.values()}) > 1
            or len({*each.places.values()}) > 1
            or (last.shape, last.dtype) != (each.tensor.shape, each.tensor.dtype)
        ):
            followed |= set() if each.cell.is_written else now.keys() - moved
            continue
        followed |= set(now)
        if moved or each.cell.is_written or (each.name in as_state and each.is_used()):
            node, first, _, half = each.weight
            states[each.name] = State(node, first, _whole(tracer, last), half)
    unfollowed = {
        name: after.get(name) or before[name]
        for name in (before | after)
        if name not in followed and not _is_unchanged(before.get(name), after.get(name))
    }
    return states, unfollowed


def _is_unchanged(old: Attribute | None, new: Attribute | None) -> bool:
    if old is None or new is None:
        return False
    if isinstance(old.value, torch.Tensor) and isinstance(new.value, torch.Tensor):
        is_empty = old.value.shape == new.value.shape and not old.value.numel()
        return is_empty or (old.value is new.value and len(place_of(old.value)) == 1)
    return is_same(old.value, new.value)


def _needed(
    tracer: Tracer, outputs: list[Node], states: dict[str, State], buffers: list[str]
) -> tuple[dict[str, State], list[Node]]:
    """Without the attributes that a call only sets, as pruning sets `weight`. And all nodes."""
    causes = {node: each for node, (_, each) in tracer.unlowered.items()}
    causes |= {state.node: [state.following] for state in states.values()}
    pending = [*outputs, *(states[name].node for name in buffers if name in states)]
    pending += [*(read.node for read in tracer.reads), *(check[0] for check in tracer.checks)]
    needed: dict[Node, None] = {}
    while found := g.in_order(pending, needed.__contains__):
        needed |= dict.fromkeys(found)
        pending = [cause for node in found for cause in causes.get(node, ())]
    kept = {name: state for name, state in states.items() if state.node in needed}
    return kept, [node for node in causes if node in needed]


def _guards(
    reads: list[Read], varying: set[Node], weights: Collection[Weight], problems: list[Problem]
) -> list[tuple[Node, str, str]]:
    """What Python read of the weights is in the code, so an update must not change it."""
    arrays = {each.node: each.array for each in weights}
    replaceable, guards = {each.node for each in weights if each.is_replaceable}, []
    for node, value, problem in reads:
        sources = set(g.in_order([node]))
        if sources & varying:
            problems.append(problem)
        elif sources & replaceable and not problems:
            if halves_in([node]):  # PyTorch has rounded after every op.
                (value,) = g.evaluate([node], arrays)
            holds = g.apply("equal", node, g.constant(value))
            if node.dtype.kind == "f":
                error = g.apply("absolute", g.subtract(node, g.constant(value)))
                is_near = g.apply("less_equal", error, g.constant(1e-5 * abs(value), node.dtype))
                holds = g.apply("bitwise_or", holds, is_near)
            text = (
                "`update` changed a value that is compiled in. Compile the model again. It is read"
            )
            guards.append((holds, text, problem.line))
    return guards


def _attach(
    checks: list[tuple[Node, str, str]], outputs: dict[str, Node], states: dict[str, State]
) -> None:
    """A check runs only if something needs it."""
    output = next((name for name, node in outputs.items() if node.size), None)
    for holds, text, line in checks:
        with g.located(line or current_line()):
            if output is not None:
                outputs[output] = g.check(outputs[output], holds, text)
            for name, state in states.items() if output is None else ():
                states[name] = state._replace(following=g.check(state.following, holds, text))


def _aliases(module: Any, held: list[Held], weights: dict[str, Weight]) -> dict[str, str | None]:
    tied = {
        name: each.name
        for each in held
        if each.name in weights
        for name, place in each.places.items()
        if place == each.places[each.name]
    }
    names = {name: tied.get(name) for name in module.state_dict()}
    uncompiled = {name.replace("_orig_mod.", ""): target for name, target in names.items()}
    return {name: target for name, target in (uncompiled | names).items() if name != target}
