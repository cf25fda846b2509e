"""Those of Python's own functions that work on containers, objects and functions."""

import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ....._core.code import RefusalError, require
from ..traced import Traced, fixed
from .calls import Calls
from .conditions import negation
from .merging import is_narrow, type_of
from .operations import OPERATORS, as_bool, is_traced, type_seen
from .values import (
    UNBOUND,
    Bound,
    Closure,
    Generator,
    Instance,
    Items,
    Member,
    Names,
    Random,
    Super,
    described,
    entries_of,
    is_array,
    is_number,
    with_entries,
)

F = TypeVar("F", bound=Callable[..., Any])

BUILTINS: dict[Any, Callable[..., Any]] = {}
_MAX_COMBINATIONS = 1 << 14


def _stands_for(*functions: Any) -> Callable[[F], F]:
    def register(body: F) -> F:
        BUILTINS.update(dict.fromkeys(functions, body))
        return body

    return register


def _iterator(values: list[Any]) -> Items:
    return Items(len(values), values.__getitem__, False, Names(taken=0))


def _each(calls: Calls, source: Any, take: Callable[[Any], None]) -> None:
    if isinstance(source, Generator):
        calls.generate(source, take)
    else:
        calls.for_each(source, take)


def _folded(calls: Calls, source: Any, first: Any, step: Callable[[Any, Any], Any]) -> Any:
    total = Names(total=first)
    _each(calls, source, lambda x: calls.heap.store(total, "total", step(total["total"], x)))
    return total["total"]


BUILTINS[range] = lambda calls, *bounds: calls.range_of(*bounds)
BUILTINS[zip] = lambda calls, *sources, strict=False: calls.zipped(sources, strict=strict)
BUILTINS[list] = lambda calls, source=(), /: calls.heap.register(calls.listed(source))
BUILTINS[tuple] = lambda calls, source=(), /: tuple(calls.listed(source))
BUILTINS[bool] = lambda calls, value=False, /: as_bool(calls.truth(value))
BUILTINS[slice] = lambda calls, *bounds: calls.run(slice, *map(calls.settled, bounds))
BUILTINS[type] = lambda calls, value, /: calls.over([value], type_seen)
BUILTINS[typing.cast] = lambda calls, _, value: value
BUILTINS[object.__init__] = lambda calls, _: None
BUILTINS[object.__setattr__] = lambda calls, owner, name, value: calls.set_plainly(
    owner, name, value
)
BUILTINS[setattr] = lambda calls, owner, name, value, /: calls.set_attribute(owner, name, value)
BUILTINS[operator.getitem] = lambda calls, container, key, /: calls.item(container, key)


def _operator(name: str, calls: Calls, /, *operands: Any) -> Any:
    return calls.operate(name, *operands)


BUILTINS |= {
    getattr(operator, name): functools.partial(_operator, name)
    for name in (*OPERATORS.values(), "index")
}


@_stands_for(len)
def _len(calls: Calls, value: Any, /) -> Any:
    def of(each: Any) -> Any:
        if method := calls.special(each, "len"):
            return calls.call(method, ())
        if isinstance(each, Items) and each.cursor is None:
            return each.count
        require(not isinstance(each, Instance | Items | Generator), f"{described(each)} has no len")
        return calls.run_rule(len, each) if is_traced(each) else calls.run(len, each)

    return calls.over([value], of)


@_stands_for(abs)
def _abs(calls: Calls, value: Any, /) -> Any:
    method = calls.special(value, "abs")
    return calls.call(method, ()) if method else calls.call_library(abs, [value], {})


@_stands_for(enumerate)
def _enumerate(calls: Calls, iterable: Any, start: Any = 0) -> Items:
    items = calls.items_of(iterable)

    def at(n: Any) -> tuple[Any, Any]:
        return n if type(start) is int and not start else calls.operate("add", n, start), items.at(
            n
        )

    return dataclasses.replace(items, at=at, cursor=Names(taken=0))


@_stands_for(reversed)
def _reversed(calls: Calls, sequence: Any, /) -> Items:
    items = calls.items_of(sequence)
    last = calls.operate("sub", items.count, 1)
    return dataclasses.replace(
        items, at=lambda n: items.at(calls.operate("sub", last, n)), cursor=Names(taken=0)
    )


@_stands_for(np.ndindex)
def _ndindex(calls: Calls, /, *lengths: Any) -> Items:
    known = fixed(calls.prepared(lengths), "a shape")
    shape = calls.run(np.broadcast_shapes, known[0] if len(known) == 1 else known)

    def at(n: Any) -> tuple[Any, ...]:
        steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return tuple(
            calls.operate("mod", calls.operate("floordiv", n, step), length)
            for step, length in zip(steps, shape, strict=True)
        )

    return Items(math.prod(shape), at, True, Names(taken=0))


@_stands_for(np.ndenumerate)
def _ndenumerate(calls: Calls, array: Any, /) -> Items:
    array = calls.call(np.asarray, [array])
    places = _ndindex(calls, calls.attribute(array, "shape"))
    return dataclasses.replace(places, at=lambda n: (at := places.at(n), calls.item(array, at)))


@_stands_for(map)
def _map(calls: Calls, function: Any, /, *sources: Any) -> Items:
    items = calls.zipped(sources)
    return dataclasses.replace(items, at=lambda n: calls.call(function, items.at(n)))


@_stands_for(filter)
def _filter(calls: Calls, function: Any, source: Any, /) -> Items:
    def is_kept(value: Any) -> bool:
        test = calls.truth(value if function is None else calls.call(function, [value]))
        return bool(fixed(as_bool(test), "which items `filter` keeps"))

    return _iterator([each for each in calls.listed(source) if is_kept(each)])


@_stands_for(iter)
def _iter(calls: Calls, source: Any, /) -> Items:
    if isinstance(source, Items) and source.cursor is not None:
        return source
    return dataclasses.replace(calls.items_of(source), cursor=Names(taken=0))


@_stands_for(next)
def _next(calls: Calls, source: Any, default: Any = UNBOUND, /) -> Any:
    def otherwise() -> Any:
        return calls.fail("`next` found no item") if default is UNBOUND else default

    if isinstance(source, Generator):
        found = Names(value=UNBOUND)
        calls.generate(
            source,
            functools.partial(calls.heap.store, found, "value"),
            lambda: negation(calls.truth(calls.is_identical(found["value"], UNBOUND))),
        )
        return _unless_empty(calls, found["value"], default)
    require(isinstance(source, Items) and source.cursor, f"{described(source)} is no iterator")
    taken = calls.use_up(source.cursor)
    calls.heap.store(source.cursor, "taken", taken + 1)
    has_more = calls.truth(calls.operate("lt", taken, source.count))
    return calls.branch(has_more, lambda: source.at(taken), otherwise)


@_stands_for(sum)
def _sum(calls: Calls, source: Any, /, start: Any = 0) -> Any:
    if is_traced(source):
        return calls.call_library(sum, [source, start], {})
    return _folded(calls, source, start, functools.partial(calls.operate, "add"))


@_stands_for(functools.reduce)
def _reduce(calls: Calls, function: Any, source: Any, first: Any = UNBOUND, /) -> Any:
    def step(total: Any, value: Any) -> Any:
        return calls.over(
            [total], lambda x: value if x is UNBOUND else calls.call(function, [x, value])
        )

    return _unless_empty(calls, _folded(calls, source, first, step), UNBOUND)


def _unless_empty(calls: Calls, value: Any, default: Any) -> Any:
    def otherwise() -> Any:
        return calls.fail("there are no items") if default is UNBOUND else default

    return calls.over([value], lambda each: otherwise() if each is UNBOUND else each)


def _would_narrow(numbers: Sequence[Any]) -> bool:
    """Whether one type for them all would make an int wrap: `min(pixel, 100) * 3` can be 300."""
    has_narrow = any(each and is_narrow(each.dtype) for each in map(type_of, numbers))
    return has_narrow and any(type(each) in (int, bool) for each in numbers)


def _extreme(
    function: Any, calls: Calls, /, *args: Any, key: Any = None, default: Any = UNBOUND
) -> Any:
    source = args[0] if len(args) == 1 else args
    are_numbers = isinstance(source, tuple | list) and source and all(map(is_number, source))
    if key is None and ((are_numbers and not _would_narrow(source)) or is_traced(source)):
        more = {} if default is UNBOUND else {"default": default}
        return calls.call_library(function, [source], more)

    def step(best: Any, value: Any) -> Any:
        pair = (value if key is None else calls.call(key, [value]), value)

        def better(old: Any) -> Any:
            if old is UNBOUND:
                return pair
            test = calls.operate("lt" if function is min else "gt", pair[0], old[0])
            return calls.branch(calls.truth(test), lambda: pair, lambda: old)

        return calls.over([best], better)

    best = _folded(calls, source, UNBOUND, step)
    return calls.item(
        _unless_empty(calls, best, default if default is UNBOUND else (0, default)), 1
    )


def _truth_of_all(function: Any, calls: Calls, source: Any, /) -> Any:
    if is_traced(source):
        return calls.call_library(function, [source], {})
    found = Names(is_found=False)

    def is_found() -> Any:
        return calls.truth(found["is_found"])

    def take(value: Any) -> None:
        test = calls.truth(value)
        calls.heap.store(found, "is_found", as_bool(test if function is any else negation(test)))

    if isinstance(source, Generator):
        calls.generate(source, take, until=is_found)
    else:
        items = calls.items_of(source)
        calls.for_each(
            dataclasses.replace(items, at=lambda n: n),
            lambda n: calls.branch(is_found(), lambda: None, lambda: take(items.at(n))),
        )
    return as_bool(is_found() if function is any else negation(is_found()))


BUILTINS |= {each: functools.partial(_extreme, each) for each in (min, max)}
BUILTINS |= {each: functools.partial(_truth_of_all, each) for each in (any, all)}


@_stands_for(sorted)
def _sorted(calls: Calls, source: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    values = calls.listed(source)
    keys = values if key is None else [calls.call(key, [each]) for each in values]
    if all(calls.can_fix(each) for each in keys if is_traced(each)) and not any(
        isinstance(each, tuple | list) for each in keys
    ):
        known = fixed(keys, "the order of these items")
        order = calls.run(sorted, range(len(keys)), key=known.__getitem__, reverse=bool(reverse))
        return calls.heap.register([values[n] for n in order])
    pairs = list(zip(keys, values, strict=True))
    require(len(pairs) <= 32, "`sorted` takes up to 32 run-time values; use np.sort or np.argsort")
    for end in range(1, len(pairs)):
        for n in range(end, 0, -1):
            a, b = pairs[n - 1 : n + 1]
            swaps = calls.truth(calls.operate("lt", *((a[0], b[0]) if reverse else (b[0], a[0]))))
            pairs[n - 1 : n + 1] = calls.branch(swaps, lambda: (b, a), lambda: (a, b))  # noqa: B023
    return calls.heap.register([value for _, value in pairs])


@_stands_for(dict)
def _dict(calls: Calls, source: Any = (), /, **more: Any) -> Any:
    source = calls.settled(source)
    pairs = source.items() if isinstance(source, dict) else map(calls.listed, calls.listed(source))
    return calls.heap.register({calls.concrete_key(key): value for key, value in pairs} | more)


@_stands_for(collections.deque)
def _deque(calls: Calls, iterable: Any = (), maxlen: Any = None) -> Any:
    return calls.run(collections.deque, calls.listed(iterable), fixed(maxlen, "`maxlen`"))


@_stands_for(isinstance)
def _isinstance(calls: Calls, value: Any, kinds: Any, /) -> Any:
    return calls.over([value], lambda each: calls.run(issubclass, type_seen(each), kinds))


@_stands_for(callable)
def _callable(calls: Calls, value: Any, /) -> bool:
    if isinstance(value := calls.settled(value), Instance):
        return calls.special(value, "call") is not None
    return isinstance(value, Closure | Bound | Member) or callable(value)


@_stands_for(getattr)
def _getattr(calls: Calls, owner: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    return calls.over([name], lambda each: calls.readable(calls.attribute(owner, each, default)))


@_stands_for(hasattr)
def _hasattr(calls: Calls, owner: Any, name: str, /) -> Any:
    return as_bool(
        negation(calls.truth(calls.is_identical(calls.attribute(owner, name, ...), ...)))
    )


@_stands_for(super)
def _super(calls: Calls, *given: Any) -> Super:
    if given:
        return Super(*given)
    frame = calls.frame
    while frame.parent:
        frame = frame.parent
    code, cells = frame.function.__code__, frame.function.__closure__ or ()
    require("__class__" in code.co_freevars, "`super()` needs a class around it")
    return Super(cells[code.co_freevars.index("__class__")].cell_contents, frame.receiver)


@_stands_for(functools.partial)
def _partial(calls: Calls, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return Bound(_call_with, (function, args, calls.heap.register(keywords)))


def _call_with(*_: Any) -> None:
    """Stands for what `functools.partial` makes."""


def _get_item(*_: Any) -> None:
    """Stands for what `operator.itemgetter` makes."""


BUILTINS[_call_with] = lambda calls, held, /, *args, **keywords: calls.call(
    held[0], [*held[1], *args], held[2] | keywords
)


BUILTINS[operator.itemgetter] = lambda calls, key, /: Bound(_get_item, key)
BUILTINS[_get_item] = lambda calls, key, container, /: calls.item(container, key)


def _copy(calls: Calls, value: Any, seen: dict[int, Any] | None) -> Any:
    """Deeply, if there is a table of what has been copied."""
    value = calls.settled(value)
    if seen is not None and id(value) in seen:
        return seen[id(value)]
    is_own_way = calls.special(value, "copy") or calls.special(value, "deepcopy")
    if isinstance(value, Random | Items | Generator) or is_own_way:
        raise RefusalError(f"a copy of {described(value)} cannot be compiled")
    if isinstance(value, Traced):
        made = calls.call(np.copy, [value]) if is_array(value) else value
    elif (entries := entries_of(value)) is not None:
        if seen is not None:
            entries = {key: _copy(calls, each, seen) for key, each in entries.items()}
        made = calls.heap.register(with_entries(value, entries))
    else:
        made = calls.heap.register(value.copy()) if type(value) is set else value
    return made if seen is None else seen.setdefault(id(value), made)


BUILTINS[copy.copy] = lambda calls, value: _copy(calls, value, None)
BUILTINS[copy.deepcopy] = lambda calls, value: _copy(calls, value, {})


@_stands_for(dataclasses.replace)
def _replace(calls: Calls, value: Any, /, **changes: Any) -> Any:
    value = calls.settled(value)
    require(isinstance(value, Instance), f"{described(value)} is no dataclass")
    names = [each.name for each in calls.run(dataclasses.fields, value.cls) if each.init]
    return calls.construct(
        value.cls, (), {name: value.attributes[name] for name in names} | changes
    )


def _combining(
    function: Any, sources: int | None, calls: Calls, /, *args: Any, **more: Any
) -> Items:
    """Its first `sources` arguments have items, which it only rearranges."""
    is_lazy = any(isinstance(x, Generator) or getattr(x, "cursor", None) for x in args[:1])
    require(
        function is not itertools.islice or not is_lazy,
        "`islice` of an iterator cannot be compiled; make a `list` of it, and slice that",
    )
    lists = [calls.listed(each) for each in args[:sources]]
    rest = fixed(args[len(lists) :]), {name: fixed(each) for name, each in more.items()}
    made = calls.run(function, *lists, *rest[0], **rest[1])
    values = list(itertools.islice(made, _MAX_COMBINATIONS + 1))
    require(len(values) <= _MAX_COMBINATIONS, "these are too many items to unroll; use arrays")
    return _iterator(values)


BUILTINS |= {
    getattr(itertools, name): functools.partial(_combining, getattr(itertools, name), sources)
    for name, sources in (
        *(("product", None), ("chain", None), ("pairwise", 1), ("islice", 1)),
        *(("combinations", 1), ("permutations", 1)),
    )
}
