"""Random programs of the loops and choices that the passes rewrite. Integers keep them exact."""

import random

import numpy as np
from graphs import program_of

from ringkernel._lowering import graph as g


def mixed(*values):
    total = values[0]
    for each in values[1:]:
        total = g.add(g.multiply(total, 3), each)
    return g.apply("remainder", total, 1009)


def filling(choose):
    """A loop that writes and reads rows of an array, at places that may depend on data."""
    turns, width = choose([3, 6, 20]), choose([1, 1, 2, 12])
    rows = choose([1, 2, 3]) * turns + choose([2, 2, 5])
    x, first = g.placeholder((turns, width), "i4"), g.placeholder((rows, width), "i4")
    ways = [
        lambda step, _, n: g.add(step, n % 3),
        lambda step, _, n: g.add(step, 1 + n % 2),
        lambda step, _, n: g.subtract(rows - 1 - n % 2, step),
        lambda step, _, n: g.add(g.multiply(step, (rows - 2) // turns), n % 2),
        lambda step, _, n: g.apply("remainder", step, 2 + n),
        lambda _, seen, n: g.apply("remainder", g.reduce("add", seen), rows),
    ]
    ways = [choose(ways)] * 4 + [choose(ways)]

    outside = mixed(g.select(x, 0, 1), 5)

    def body(step, carried):
        (array, total), seen = carried, g.at_step(x, step)
        start = choose(range(6))
        for is_write in [choose([True, False]) for _ in range(choose([0, 1, 2, 4]))] + [True]:
            row = choose(ways)(step, seen, choose([start, start, choose(range(6))]))
            places = g.add(g.multiply(row, width), g.iota(width))
            if is_write:
                how = choose([None] * 7 + ["add"])
                array = g.scatter(
                    array,
                    g.expand_dims(places, 0),
                    choose([mixed(total, seen)] * 3 + [outside]),
                    how,
                )
            read = choose([g.gather(array, places)] * 8 + [seen] * 8 + [g.select(array, 0, 1)])
            total = mixed(total, choose([read] * 20 + [g.reduce("add", array, [0])]))
        return [array, total], [total] * choose([0, 1])

    last, stacked = g.loop(turns, [first, g.select(x, 0, 0)], body)
    return {"x": x, "first": first}, [*last, *stacked, g.add(g.select(last[0], 0, 0), outside)]


def stepping(choose):
    """A loop over a short vector, or over a batch of them, which may carry nothing."""
    batch, width, axis = choose([(), (), (20,), (256,)]), choose([2, 3, 4]), choose([0, -1])
    shape = (*batch, width) if axis else (width, *batch)
    x, w = g.placeholder((5, *shape), "i4"), g.placeholder((width, width), "i4")

    def step_of(y, seen):
        last = g.moveaxis(y, axis, -1)
        parts = [g.slice_along(last, -1, n, n + 1) for n in range(width)]
        is_first = g.apply("equal", g.iota(width), 0)
        rows = g.checked_index(g.apply("minimum", parts[0], width - 1), width, wraps=True)
        new = choose(
            [
                lambda: g.contract(g.expand_dims(last, -2), w),
                lambda: g.concatenate([*parts[1:], mixed(*parts)], -1),
                lambda: g.add(last, g.reduce("maximum", last, [-1], keepdims=True)),
                lambda: g.where(is_first, parts[-1], g.slice_along(last, -1, step=-1)),
                lambda: g.add(last, g.gather(w, rows)),
                lambda: g.add(last, g.gather(last, rows)),
                lambda: g.add(last, g.reduce("add", last)),
            ]
        )()
        return mixed(g.moveaxis(new, -1, axis), seen)

    def body(step, carried):
        seen = g.at_step(x, step)
        y = carried[0] if carried else mixed(seen, step)
        for _ in range(choose([1, 2])):
            y = step_of(y, seen)
        return [y] * len(carried), [y, g.select(y, axis, 0)][choose([0, 1]) :]

    last, stacked = g.loop(5, [g.select(x, 0, 0)] * choose([0, 1, 1, 1]), body)
    return {"x": x, "w": w}, [*last, *stacked]


def choosing(choose):
    """Choices, one inside another or after it, between products, loops and checked reads."""
    x, w = g.placeholder((24,), "i4"), g.placeholder((24, 24), "i4")
    flags = [g.apply("less", g.select(x, 0, n), 500) for n in range(3)]

    def chosen(y, depth):
        flag = choose([*flags, g.apply("less", g.select(y, 0, 3), 500)])
        flag = choose([flag, flag, g.apply("invert", flag)])
        outer, sides = checks.guard, []
        for each in (flag, g.apply("invert", flag)):
            checks.guard = g.apply("bitwise_and", outer, each) if not outer.is_known else each
            sides.append(worked(y, depth - 1) if each is flag or choose([0, 1]) else y)
        checks.guard = outer
        return g.where(flag, *sides)

    def looped(y, depth):
        outer = checks.loops

        def body(step, carried):
            checks.passed, checks.loops = carried[1], outer | step.loops
            return [worked(mixed(carried[0], step), depth - 1), checks.passed], []

        (y, checks.passed), checks.loops = g.loop(2, [y, checks.passed], body)[0], outer
        return y

    def checked(y, _):
        return mixed(y, g.gather(w, g.checked_index(g.select(y, 0, 0), 576, wraps=False)))

    def worked(y, depth):
        ways = [lambda y, _: mixed(g.contract(w, y), x)] * 6 + [checked]
        for _ in range(choose([1, 2])):
            y = choose(ways + [chosen, chosen, looped] * 4 * (depth > 0))(y, depth)
        return y

    with g.collecting_checks() as checks:
        result = worked(chosen(x, 3), 2)
    return {"x": x, "w": w}, [result, checks.passed]


def random_loops(maker, seed):
    return program_of(*maker(random.Random(seed).choice))


def inputs_for(program, seed):
    rng = np.random.default_rng(seed)
    return {name: rng.integers(0, 1000, x.shape, "i4") for name, x in program.inputs.items()}
