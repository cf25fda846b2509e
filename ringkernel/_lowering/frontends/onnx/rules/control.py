"""Ops that have subgraphs."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ....._core.code import RefusalError, require
from .... import arrays
from .... import graph as g
from ....graph import Node
from ..op import Op, rule
from ..values import RefusedError, Value, tensors_in

# The most turns of a loop that are each lowered, and that are run after it may have ended.
MAX_UNROLLED, MAX_MASKED = 1024, 65536

# From the step and the carried values, to the next carried values and those to stack.
Body: TypeAlias = Callable[[Node, list[Any]], tuple[list[Any], list[Any]]]


def _all_tensors(values: Sequence[Value]) -> list[Node]:
    require(all(isinstance(each, Node) for each in values), "only tensors can be used here")
    return tensors_in(values)


def _only_if(condition: Node, results: list[Node], outside: Sequence[object]) -> list[Node]:
    """The same values, with checks that cannot fail where the condition is false."""
    earlier = set(g.in_order([condition, *tensors_in(outside)]))
    new: dict[Node, Node] = {}
    for node in g.in_order(results, earlier.__contains__):
        inputs = [new.get(each, each) for each in node.inputs]
        if node.kind == "check":
            inputs[1] = g.apply("bitwise_or", inputs[1], g.apply("invert", condition))
        new[node] = node.with_inputs(inputs)
    return [new.get(each, each) for each in results]


def _select(condition: Node, yes: list[Node], no: list[Node]) -> list[Node]:
    for a, b in zip(yes, no, strict=True):
        shapes = " and ".join(f"{x.dtype.name}{list(x.shape)}" for x in (a, b))
        require((a.shape, a.dtype) == (b.shape, b.dtype), f"its branches give {shapes}")
    return [a if a is b else g.where(condition, a, b) for a, b in zip(yes, no, strict=True)]


@rule("If")
def _if(op: Op, condition: Node) -> tuple[Value, ...]:
    condition = g.reshape(condition, ())
    branches = {True: op["then_branch"], False: op["else_branch"]}
    if condition.is_known:
        return tuple(op.lower(branches[op.number(condition, "condition")], []))
    try:
        with op.sources.attempt():
            return tuple(_both_branches(op, condition, branches))
    except RefusalError as obstacle:
        try:
            is_taken = op.number(condition, "condition")
        except RefusalError as error:
            if isinstance(obstacle, RefusedError):
                reason = f"{op.place}: both branches must compile, or else {error}"
                raise RefusedError([*obstacle.problems, reason]) from None
            raise RefusalError(f"{obstacle}, so {error}") from None
    return tuple(op.run(branches[is_taken], []))


def _both_branches(op: Op, condition: Node, branches: dict[bool, Any]) -> list[Node]:
    sides, problems = [], list[str]()
    for holds, when in ((True, condition), (False, g.apply("invert", condition))):
        try:
            results = _all_tensors(op.run(branches[holds], []))
            sides.append(_only_if(when, results, list(op.visible.values())))
        except RefusedError as error:
            problems += error.problems
    if problems:
        raise RefusedError(problems)
    return _select(condition, *sides)


def _unrolled(
    first: Sequence[Value], body: Body, goes_on: Callable[[int, list[Any]], bool]
) -> tuple[list[Any], list[Node]]:
    carried, rows = list(first), list[list[Node]]()
    while goes_on(len(rows), carried):
        require(len(rows) < MAX_UNROLLED, f"it would be unrolled more than {MAX_UNROLLED} times")
        carried, row = body(g.constant(len(rows), g.INT32), carried)
        rows.append(row)
    return carried, [arrays.stack(each) for each in zip(*rows, strict=True)]


def _rolled(turns: int, first: Sequence[Value], body: Body) -> tuple[list[Node], list[Node]]:
    def of_tensors(step: Node, carried: list[Node]) -> tuple[list[Node], list[Node]]:
        following, stacked = body(step, carried)
        return _all_tensors(following), _all_tensors(stacked)

    require(turns < 2**31, "it has too many turns")
    return g.loop(turns, _all_tensors(first), of_tensors)


@rule("Loop")
def _loop(
    op: Op, count: Node | None = None, condition: Node | None = None, *first: Value
) -> tuple[Value, ...]:
    turns = 2**63 if count is None else op.number(count, "trip count")
    true = g.constant(True)
    starts = true if condition is None else g.reshape(condition, ())
    stacks = len(op["body"].output) - 1 - len(first)

    def turn(step: Node, carried: list[Any]) -> tuple[list[Any], list[Any]]:
        """The first carried value is whether the loop goes on."""
        goes_on, *rest = op.run(op["body"], [g.cast(step, g.INT64), true, *carried[1:]])
        return [g.reshape(_all_tensors([goes_on])[0], ()), *rest[: len(first)]], rest[len(first) :]

    def to_the_end(step: Node, carried: list[Any]) -> tuple[list[Any], list[Any]]:
        (goes_on, *following), stacked = turn(step, [true, *carried])
        require(all(x.is_known and g.known(x) for x in (starts, goes_on)), "it may end early")
        return following, stacked

    def masked(step: Node, carried: list[Any]) -> tuple[list[Any], list[Any]]:
        following = _all_tensors(turn(step, carried)[0])
        following = _only_if(carried[0], following, [step, *carried, *op.visible.values()])
        return _select(carried[0], following, carried), []

    def goes_on(done: int, carried: list[Any]) -> bool:
        what = "whether it goes on"
        return done < turns and bool(op.sources.fix(carried[0], what, may_fix_inputs=False))

    with contextlib.suppress(RefusalError), op.sources.attempt():
        last, stacked = _rolled(turns, first, to_the_end)
        return (*last, *stacked)
    if not stacks and turns <= MAX_MASKED:
        with contextlib.suppress(RefusalError), op.sources.attempt():
            return tuple(_rolled(turns, [starts, *first], masked)[0][1:])
    last, stacked = _unrolled([g.constant(op.fixed(starts, "condition")), *first], turn, goes_on)
    if stacks and not stacked:
        rows = turn(g.constant(0, g.INT32), [true, *first])[1]
        stacked = [g.full((0, *each.shape), 0, each.dtype) for each in rows]
    return (*last[1:], *stacked)


def _flip_if(x: Node, is_reversed: int) -> Node:
    return g.slice_along(x, 0, step=-1) if is_reversed else x


@rule("Scan")
def _scan(op: Op, *inputs: Any) -> tuple[Node, ...]:
    if op.version >= 9:
        return _scan_once(op, inputs, op.get("scan_input_directions"))
    lengths, *batched = inputs
    require(lengths is None, "sequence_lens is not supported")
    results = [
        _scan_once(op, [g.select(x, 0, n) for x in batched], op.get("directions"))
        for n in range(batched[0].shape[0])
    ]
    return tuple(map(arrays.stack, zip(*results, strict=True)))


def _scan_once(op: Op, inputs: Sequence[Node], directions: list[int] | None) -> tuple[Node, ...]:
    count = len(inputs) - op["num_scan_inputs"]
    first, scanned, zeros = inputs[:count], inputs[count:], [0] * op["num_scan_inputs"]
    ways = zip(scanned, op.get("scan_input_axes", zeros), directions or zeros, strict=True)
    scanned = [_flip_if(g.moveaxis(x, axis, 0), is_reversed) for x, axis, is_reversed in ways]
    turns = scanned[0].shape[0]
    require(all(x.shape[0] == turns for x in scanned), "its inputs differ in length")
    require(turns, "its inputs are empty")

    def turn(step: Node, carried: list[Any]) -> tuple[list[Any], list[Any]]:
        results = op.run(op["body"], [*carried, *(g.at_step(x, step) for x in scanned)])
        return results[:count], results[count:]

    try:
        with op.sources.attempt():
            last, stacked = _rolled(turns, first, turn)
    except RefusalError:
        last, stacked = _unrolled(first, turn, lambda done, _: done < turns)
    zeros = [0] * len(stacked)
    axes, directions = op.get("scan_output_axes", zeros), op.get("scan_output_directions", zeros)
    ways = zip(stacked, axes, directions, strict=True)
    return (*last, *(g.moveaxis(_flip_if(x, flips), 0, axis) for x, axis, flips in ways))


@rule("SequenceMap")
def _sequence_map(op: Op, items: list[Node], *others: Value) -> tuple[list[Node], ...]:
    lists = [each if isinstance(each, list) else [each] * len(items) for each in others]
    rows = [_all_tensors(op.run(op["body"], each)) for each in zip(items, *lists, strict=True)]
    return tuple([row[n] for row in rows] for n in range(len(op["body"].output)))
