"""Statements, and the types that variables have as control flows.

A name has a C++ variable for each type that it takes. Where paths meet, each converts its own.
"""

import abc
import ast
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ..._core.code import require
from . import places
from .assignments import Assignments
from .body import Body, Deferred, Unusable
from .lines import Arms, Exit, Finding, Indented, Repeated, text_of
from .source import Source
from .spread import DIFFERS, LEADER, OWN_INDEX, Guard, Spread, Trait, union
from .unsupported import unsupported
from .values import (
    INT,
    UNKNOWN,
    Expr,
    Items,
    Special,
    constant,
    convert,
    count,
    join,
)

_BY_CHOICE = DIFFERS | Trait.PARTIAL  # What a variable takes from a test that chooses its value.


class Path(NamedTuple):
    """Where control leaves for a meeting of paths."""

    variables: dict[str, Expr]
    gap: list[str]


class Statements(Assignments):
    def __init__(self, source: Source, body: Body, guard: Guard, *, is_guarded: bool) -> None:
        super().__init__(source, body, guard)
        self.calls = {}
        self._is_directly_in_share = False
        self.is_guarded = is_guarded
        # Whether some threads may have returned, or skipped the rest of a loop that this is in.
        self._has_returned = self._has_skipped = False
        self._exits: list[list[Path]] = []  # For each loop that this is in.

    @abc.abstractmethod
    def give_back(self, value: Expr | None) -> None:
        """A return statement."""

    @property
    def may_differ(self) -> bool:
        return self.is_guarded or self._has_returned or self._has_skipped

    def run(self, statements: Iterable[ast.stmt]) -> bool:
        """Whether control can reach their end."""
        outer, goes_on = (self.statement, self.calls), True
        for node in statements:
            self.team.point()
            self._begin(node)
            self.calls, self.in_hand, first = {}, [], len(self.lines)
            with self.source.blaming(node):
                goes_on = self._statement(node)
            self._check_calls_remain(self.lines[first:])
            if not goes_on:
                break
        else:
            self.team.point()
        self.statement, self.calls = outer
        return goes_on

    def _begin(self, node: ast.stmt) -> None:
        self.statement = node
        where = self.where()
        self.add(f"// {os.path.basename(where.file)}:{where.line}")

    def _check_calls_remain(self, lines: list[Any]) -> None:
        """An expression whose value is known, such as the length of a tuple, loses its code."""
        text = text_of(lines) if self.calls else ""
        for mark, node in self.calls.items():
            with self.source.blaming(node):
                require(
                    mark in text,
                    f"`{ast.unparse(node.func)}` would not be called; give it a line of its own",
                )

    def _discard(self, value: Expr) -> None:
        if isinstance(value.known, Items):
            for item in value.known:
                self._discard(item)
        elif value.effects:
            self.add(f"(void)({value.code});")

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self._discard(self.value(node.value))
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                assert node.value
                self.assign(target, self.value(node.value))
            case ast.Assign():
                value = self.settle(self.value(node.value))
                for target in node.targets:
                    self.assign(target, value)
            case ast.AugAssign():
                self.augment(node)
            case ast.If():
                return self._branch(node)
            case ast.While() | ast.For():
                require(not node.orelse, "a loop cannot have `else`; set a flag before `break`")
                return self._while(node) if isinstance(node, ast.While) else self._for(node)
            case ast.Break() | ast.Continue():
                self._exits[-1].append(self._leave())
                self.lines.append("break;" if isinstance(node, ast.Break) else "continue;")
                self._has_skipped |= self.is_guarded
                self.team.leave(
                    is_return=False,
                    stops=isinstance(node, ast.Break) and self._is_directly_in_share,
                )
                self.add(Exit("loop"))
                return False
            case ast.Return():
                self.give_back(self.value(node.value) if node.value else None)
                self._has_returned |= self.may_differ
                is_entry = len(self.body.callers) == 1
                self.team.leave(
                    is_return=True, ends_body=is_entry, stops=is_entry and not self.body.may_fail
                )
                self.add(Exit("function"))
                return False
            case _:
                raise unsupported(node)
        return True

    def _leave(self) -> Path:
        gap: list[str] = []
        self.lines.append(gap)
        return Path(dict(self.variables), gap)

    def _nested(
        self, block: Indented, translate: Callable[[], bool], *, varying: bool
    ) -> list[Path]:
        """Fills a block, and returns the path out of its end if there is one."""
        outer = self.lines, self.is_guarded, self.variables, self.team.scoped
        self.lines = block
        self.is_guarded, self.variables = self.is_guarded or varying, dict(self.variables)
        paths = [self._leave()] if translate() else []
        self.lines, self.is_guarded, self.variables, self.team.scoped = outer
        return paths

    def _meet(self, paths: list[Path], before: dict[str, Expr]) -> dict[str, Expr]:
        met = {}
        for name in dict.fromkeys(name for path in paths for name in path.variables):
            values = [path.variables[name] for path in paths if name in path.variables]
            if all(value is before.get(name) for value in values):
                met[name] = values[0]
            elif all(value.is_number and value.code for value in values):
                met[name] = self._joined(name, values)
            else:
                knowns = (
                    v.known.otherwise if isinstance(v.known, Deferred) else v.known for v in values
                )
                doubts = [Expr(known=known) for known in knowns if isinstance(known, Unusable)]
                reason = "is given what is no number inside an `if` or a loop; move that out"
                met[name] = doubts[0] if doubts else Expr(known=Unusable(reason))
        return met

    def _joined(self, name: str, values: list[Expr]) -> Expr:
        common = values[0]
        for value in values:
            if not (joined := join(common, value)):
                reason = f"is {common} on one path and {value} on another; convert one of them"
                return Expr(known=Unusable(reason))
            common = joined
        return common.but(code=self.variable(name, common.type))

    def _convert(self, paths: list[Path], met: dict[str, Expr]) -> None:
        for path in paths:
            for name, value in path.variables.items():
                if (wanted := met[name]).is_number and wanted.code != value.code:
                    path.gap.append(f"{wanted.code} = {convert(value, wanted.type)};")

    def _branch(self, node: ast.If) -> bool:
        """With all of its `elif`s, of which there may be too many for recursion."""
        rest: list[ast.stmt] = [node]
        outer = self.lines, self.is_guarded, self.team.scoped
        self.lines = arms = Arms()
        paths: list[Path] = []
        guards, traits, opening = [], Trait.NONE, "if"

        def arm(statements: list[ast.stmt], guard: Guard, varying: bool) -> Indented:
            before, self.team.scoped = self.team.scoped, guard
            ways = self._nested(block := Indented(), lambda: self.run(statements), varying=varying)
            paths.extend(ways)
            guards.extend([guard] * len(ways))
            self.team.scoped = before
            return block

        while len(rest) == 1 and isinstance(case := rest[0], ast.If):
            if case is not node:
                self._begin(case)
            test, rest = self.test(case.test), case.orelse
            if test.known is not UNKNOWN:
                rest = case.body if test.known else rest
                continue
            block = arm(case.body, self.team.scoped.under(test.threads, True), test.varying)
            arms += [f"{opening} ({test.code}) {{", block]
            self.team.scoped = self.team.scoped.under(test.threads, False)
            self.is_guarded |= test.varying
            traits, opening = traits | test.threads.traits, "} else if"
        last = arm(rest, self.team.scoped, False) if opening != "if" else None
        self.lines, self.is_guarded, self.team.scoped = outer
        if last is None:
            self.lines += arms
            return self.run(rest)
        arms.may_split = bool(traits & DIFFERS)
        self.add(arms)
        before, self.variables = self.variables, self._meet(paths, self.variables)
        self._convert(paths, self.variables)
        arms += [*["} else {"] * (bool(rest) or bool(text_of(last))), last, "}"]
        if len(paths) > 1:
            changed = [name for name, v in self.variables.items() if v is not before.get(name)]
            self._mark(changed, traits & _BY_CHOICE)
            # What the leader sets, and the others leave as it was.
            ways = list(zip(guards, paths, strict=True))
            others = [path.variables for guard, path in ways if guard.sole != LEADER]
            if 0 < len(others) < len(ways):
                left = (n for n in changed if all(each.get(n) is before.get(n) for each in others))
                self._mark(left, Trait.FOR_LEADER)
        elif guards:  # What follows is the rest of the one arm that goes on.
            self.team.scoped = guards[0]
        return bool(paths)

    def _mark(self, names: Iterable[str], traits: Trait) -> None:
        for name in names:
            if (value := self.variables.get(name)) and value.is_number:
                self.variables[name] = value.with_traits(traits)

    def _loop(self, node: ast.While | ast.For, begin: Callable[[], str], guard: Guard) -> None:
        """Goes round until what is known settles. `begin` gives the loop's first line."""
        entry, before, team = self._leave(), self.variables, self.team
        assigned = {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        self.variables = before | {
            name: self._joined(name, [value])
            for name, value in before.items()
            if name in assigned and value.is_number and value.code
        }
        is_share = guard.share != team.scoped.share and (guard.count is None or guard.count > 1)
        if is_share:
            targets = (n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign))
            sums = {n.id for n in targets if isinstance(n, ast.Name)} & before.keys()
            seeded = (
                n
                for n in sums
                if before[n].known != 0
                and not before[n].spread.traits
                and (before[n].known is not UNKNOWN or not self.loop_depth)
            )
            self._mark(seeded, Trait.SEEDED)
            self._mark(assigned, Trait.APART | Trait.PARTIAL)
            self._mark(sums if guard.count else (), Trait.SUM)
        head, first_line, traits = self.variables, "", Trait.NONE
        had_skipped, skipped_before = self._has_skipped, team.skipped

        def turn() -> bool:
            nonlocal first_line, traits
            team.scoped = guard
            first_line, traits = begin(), team.scoped.traits
            return self.run(node.body)

        self.loop_depth += 1
        was_in_share, self._is_directly_in_share = self._is_directly_in_share, is_share
        written, made = len(self.body.doubles.written), len(self.body.arrays)
        while True:
            self.variables, left = head, (team.returned, team.skipped)
            self._exits.append([])
            paths = self._nested(block := Repeated(), turn, varying=False) + self._exits.pop()
            met = self._meet([Path(head, []), *paths], head)
            is_same = (
                name in head and (v is head[name] or v == head[name]) for name, v in met.items()
            )
            if all(is_same) and left == (team.returned, team.skipped):
                break
            head = met
        self.loop_depth -= 1
        self._is_directly_in_share = was_in_share
        self.add(self.body.doubles.written_again(written, set(self.body.arrays[made:])))
        self._convert([entry, *paths], head)
        self.lines += [f"{first_line} {{", block, "}"]
        # Threads that have gone round a different number of times.
        self.variables = dict(head)
        self._mark(assigned, (traits | team.skipped) & ~team.scoped.traits & DIFFERS)
        self._mark(assigned if is_share else (), Trait.PARTIAL)
        self._has_skipped, team.skipped = had_skipped, skipped_before

    def _while(self, node: ast.While) -> bool:
        def begin() -> str:
            test = self.test(node.test)
            self.is_guarded |= test.varying
            self.team.scoped = self.team.scoped.under(test.threads, True)
            self.add(Exit("loop"))
            self.team.leave(is_return=False)  # So the next test is made by only some threads too.
            return f"while ({test.code})"

        self._loop(node, begin, self.team.scoped)
        is_endless = isinstance(node.test, ast.Constant) and node.test.value
        return not is_endless or _breaks(node.body)

    def _for(self, node: ast.For) -> bool:
        was_in_share, replaced = self.body.is_in_share, len(self.body.replaced)
        first_line, item, guard = self._iterate(node.iter, self.body.fresh("k"))

        def begin() -> str:
            self.assign(node.target, self.read(item))
            return first_line

        self._loop(node, begin, guard)
        self.body.is_in_share = was_in_share
        if any(item.path[: len(path)] == path for path in self.body.replaced[replaced:]):
            problem = "Python would go on over the old array once this one has been replaced"
            self.add(
                Finding(self.where(), f"{problem}, and this goes on over the new; copy it first")
            )
        return True

    def _iterate(self, over: ast.expr, k: str) -> tuple[str, Expr, Guard]:
        """The loop's first line, its item, and the threads that come into it."""
        callee = self.place(over.func).known if isinstance(over, ast.Call) else None
        is_share = isinstance(callee, Special) and callee == Special("ctx", "range")
        guard = self.team.scoped
        if callee is not range and not is_share:
            advice = "a loop goes over range(), ctx.range() or an array"
            require(callee not in (enumerate, zip, reversed), f"{advice}; index the arrays")
            array = self.settle(self.value(over))
            require(shape := places.shape_of(array), f"{advice}, not {array}")
            item, line = (
                places.element(array, [count(k)]),
                f"for (long long {k} = 0; {k} < {shape[0].code}; ++{k})",
            )
            return line, item, guard.under(shape[0].threads, True)
        assert isinstance(over, ast.Call)
        require(
            1 <= len(over.args) <= (1 if is_share else 3) and not over.keywords,
            "ctx.range takes a count, and range up to three",
        )
        given = [places.whole_number(self.value(arg), "a bound") for arg in over.args]
        bounds = [self.settle(bound) for bound in given]
        if is_share:
            return self._share(bounds[0], k, over)
        codes, varying = [convert(bound, INT) for bound in bounds], any(b.varying for b in bounds)
        start, end = codes[:2] if len(codes) > 1 else ("0", codes[0])
        step = bounds[2] if len(bounds) == 3 else constant(1)
        by = convert(step, INT)
        require(step.known is UNKNOWN or step.known != 0, "a range's step cannot be zero")
        goes_on = f"({by} > 0 ? {k} < {end} : {by} < 0 && {k} > {end})"
        if step.known is not UNKNOWN:
            goes_on = f"{k} {'<' if step.known > 0 else '>'} {end}"
        natural = step.natural and (len(bounds) == 1 or bounds[0].natural)
        traits = union(bound.threads.traits for bound in bounds)
        first = bounds[0].threads if len(bounds) > 1 else Spread()
        spread = Spread(
            first.traits | step.threads.traits,
            is_counter=bool(guard.share) and not traits and step.known == 1,
        )
        if first == OWN_INDEX and given[-1].code == count("ctx.size()").code:  # ctx.range, by hand.
            spread, guard = OWN_INDEX, self._in_share(bounds[1], over)
        else:
            guard = guard.under(Spread(traits), True)
        item = Expr(k, INT, weak=True, natural=natural, varying=varying, spread=spread)
        return f"for (long long {k} = {start}; {goes_on}; {k} += {by})", item, guard

    def _share(self, bound: Expr, k: str, node: ast.expr) -> tuple[str, Expr, Guard]:
        require(
            not self.body.is_in_share,
            "this is inside another loop over ctx.range, so most pairs of indices would go to "
            "no thread; use `range` here, or one loop over `ctx.range(rows * columns)`",
        )
        self.body.is_in_share = has_team = self.body.has_team
        is_short = bound.known is not UNKNOWN and abs(bound.known) < 2**30
        line = (
            f"for (auto {k} : ctx.range({int(bound.known) if is_short else convert(bound, INT)}))"
        )
        if not has_team:
            return line, count(k), self.team.scoped
        if self.team.scoped.sole == LEADER:
            problem = (
                "one thread alone comes here, and ctx.range gives it only its share of the indices"
            )
            is_fatal = is_short and bound.known > 1
            self.add(Finding(self.where(), f"{problem}; use `range`", is_fatal))
        return line, count(k, varying=True, spread=OWN_INDEX), self._in_share(bound, node)

    def _in_share(self, bound: Expr, node: ast.expr) -> Guard:
        guard, length = self.team.scoped, None if bound.known is UNKNOWN else int(bound.known)
        name = f"{self.source.tree.name}:{node.lineno}"
        return replace(guard, traits=guard.traits | Trait.APART, share=name, count=length)


def _breaks(statements: list[ast.stmt]) -> bool:
    """Whether they can leave the loop that they are directly in."""
    return any(
        isinstance(node, ast.Break)
        or (isinstance(node, ast.If) and _breaks(node.body + node.orelse))
        for node in statements
    )
