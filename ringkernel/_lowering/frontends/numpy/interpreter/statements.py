"""What each kind of statement does. One that is refused is noted, and the rest are followed."""

import ast
import functools
import importlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ....._core.code import RefusalError, require
from .... import graph as g
from ....graph import Node
from .conditions import FALSE, TRUE, all_of, any_of
from .expressions import Expressions
from .operations import OPERATORS
from .problems import FAULTS, AlreadyReportedError, TooMuchError, unforeseen
from .sources import Definition, names_bound_in
from .values import CONTAINERS, POISON, UNBOUND, entries_of, is_array

_REMEDIES: dict[type, str] = {
    ast.Try: "`try` cannot be compiled; test for the case with `if`, or let the message fail",
    ast.ClassDef: "a class cannot be defined in a method; define it outside",
}


class Interpreter(Expressions):
    def run_body(self, tree: Definition) -> Any:
        if isinstance(tree, ast.Lambda):
            self.execute([ast.copy_location(ast.Return(tree.body), tree.body)])
        else:
            self.execute(tree.body)

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            with self.at(self.frame.text.where(statement, self.frame.name)):
                self.spend(1)
                position, away = self.position, self.away
                try:
                    self._execute(statement)
                    continue
                except RefusalError as error:
                    self.position = position
                    self.problems.append(self.problem(error))
                except AlreadyReportedError:
                    self.position = position
                except RecursionError:
                    raise TooMuchError(
                        self.problem("this is nested too deeply; give its parts names, or loop")
                    ) from None
                except FAULTS as error:
                    raise TooMuchError(self.problem(unforeseen(error))) from error
                self.away = away
                self._poison(statement)

    def _poison(self, statement: ast.stmt) -> None:
        """So that nothing which needs its results is blamed."""
        for name in names_bound_in(statement) & self.frame.own_names:
            self.bind(name, POISON)
        for node in ast.walk(statement):
            match node:
                case ast.Call(ast.Attribute(ast.Name(name))) | ast.Subscript(
                    ast.Name(name), _, ast.Store()
                ):
                    if type(value := self.frame.names.get(name)) in CONTAINERS:
                        self.heap.store(self.heap.flaws, id(value), AlreadyReportedError())
        if isinstance(statement, ast.Return) or (
            isinstance(statement, ast.For | ast.While | ast.Try | ast.With | ast.Match)
            and any(isinstance(node, ast.Return) for node in ast.walk(statement))
        ):
            leave = functools.partial(self.exits.on_return, POISON)
            self.branch(TRUE if isinstance(statement, ast.Return) else _unknown(), leave)

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(source):
                self.evaluate(source)
            case ast.Assign(targets, source):
                value = self.evaluate(source)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target, _, given):
                if given:
                    self.assign(target, self.evaluate(given))
            case ast.AugAssign(target, op, source):
                self._augment(target, f"i{OPERATORS[type(op)].rstrip('_')}", source)
            case ast.Return(returned):
                result = self.evaluate(returned) if returned else None
                self.returns.append((self.where, self.depth, result))
                self.exits.on_return(result)
            case ast.If(test, yes, no):
                self.branch(
                    self._condition(test), lambda: self.execute(yes), lambda: self.execute(no)
                )
            case ast.For(target, source, body, otherwise):

                def turn(value: Any) -> None:
                    self.assign(target, value)
                    self.execute(body)

                key = self.frame.text.key_of(statement)
                self.for_each(self.evaluate(source), turn, lambda: self.execute(otherwise), key)
            case ast.While(test, body, otherwise):
                self.while_true(
                    lambda: self.test(test),
                    lambda: self.execute(body),
                    lambda: self.execute(otherwise),
                    self.frame.text.key_of(statement),
                )
            case ast.Break():
                self.exits.on_break()
            case ast.Continue():
                self.exits.on_continue()
            case ast.Assert(test, message):
                text = f"the assertion `{ast.unparse(test)}` fails"
                self.branch(self.test(test), lambda: None, lambda: self._fail(text, message))
            case ast.Raise(ast.Call(kind, [message, *_])):
                self._fail(ast.unparse(kind), message)
            case ast.Raise(error):
                self._fail(ast.unparse(error) if error else "raise", None)
            case _:
                self._execute_rarer(statement)

    def _execute_rarer(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case ast.FunctionDef(name, decorator_list=decorators):
                wrappers = [self.evaluate(each) for each in decorators]
                function = self.closure(statement)
                for wrapper in reversed(wrappers):
                    function = self.call(wrapper, [function])
                self.bind(name, function)
            case ast.With(items, body):
                for item in items:
                    self._enter_context(item)
                self.execute(body)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.Match(subject, cases):
                self._match(self.evaluate(subject), cases)
            case ast.Import(names):
                for each in names:
                    module, root = self._import(each.name), each.name.partition(".")[0]
                    self.bind(each.asname or root, module if each.asname else self._import(root))
            case ast.ImportFrom(source, names, level):
                module = self._import("." * level + (source or ""))
                for each in names:
                    if not hasattr(module, each.name):
                        self._import(f"{module.__name__}.{each.name}")
                    self.bind(each.asname or each.name, self.attribute(module, each.name))
            case _:
                raise RefusalError(_REMEDIES.get(type(statement), "this cannot be compiled"))

    def _condition(self, test: ast.expr) -> Node:
        """If it is refused, both sides are still worth following."""
        position = self.position
        try:
            return self.test(test)
        except RefusalError as error:
            self.position = position
            self.problems.append(self.problem(error))
        except AlreadyReportedError:
            self.position = position
        for name in names_bound_in(test):
            self.bind(name, POISON)
        return _unknown()

    def _augment(self, target: ast.expr, name: str, source: ast.expr) -> None:
        def updated(old: Any) -> Any:
            old = self.readable(old, f"`{ast.unparse(target)}`")
            return self.operate(name, old, self.evaluate(source))

        match target:
            case ast.Name(own):
                self.bind(own, updated(self.evaluate(target)))
            case ast.Attribute(owner, attribute):
                holder = self.evaluate(owner)
                self.set_attribute(holder, attribute, updated(self.attribute(holder, attribute)))
            case ast.Subscript(container, key):
                holder, index = self.evaluate(container), self.evaluate(key)
                old, entries = self.item(holder, index), entries_of(holder)
                new = updated(old)
                # Storing an array again, at a run-time index, would blur which is which.
                is_there = new is old and type(holder) in CONTAINERS and is_array(old)
                if not (is_there and _are_identical(entries, entries_of(holder))):
                    self.set_item(holder, index, new)

    def _fail(self, text: str, message: ast.expr | None) -> NoReturn:
        """Values in a message are shown as they are written, since only the run has them."""
        if isinstance(message, ast.Constant):
            text += f": {message.value!s}"
        elif isinstance(message, ast.JoinedStr):
            parts = (
                x.value if isinstance(x, ast.Constant) else ast.unparse(x) for x in message.values
            )
            text += f": {''.join(map(str, parts))}"
        elif message:
            text += f": {ast.unparse(message)}"
        self.fail(text)

    def _enter_context(self, item: ast.withitem) -> None:
        context = item.context_expr
        if not isinstance(context, ast.Call) or self.evaluate(context.func) is not np.errstate:
            raise RefusalError("`with` can be compiled only for `np.errstate`; remove it")
        modes = {self.settled(self.evaluate(each.value)) for each in context.keywords}
        require(
            modes <= {"ignore", "warn", "print", None},
            "floating-point errors cannot raise; test the result with `np.isfinite`",
        )

    def _delete(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, UNBOUND)
            case ast.Subscript(container, key):
                self.over([self.evaluate(container), self.evaluate(key)], self.delete_item)
            case ast.Tuple(targets) | ast.List(targets):
                for each in targets:
                    self._delete(each)
            case _:
                raise RefusalError("an attribute cannot be deleted; keep a flag beside it")

    def _import(self, name: str) -> Any:
        try:
            return importlib.import_module(name, self.frame.function.__globals__.get("__package__"))
        except (ImportError, TypeError) as error:
            raise RefusalError(f"this raises {type(error).__name__}: {error}") from None

    def _match(self, subject: Any, cases: Sequence[ast.match_case]) -> None:
        if not cases:
            return
        case, test = cases[0], self._matches(subject, cases[0].pattern)
        if (guard := case.guard) is not None:
            test = self._and_then(test, lambda: self.test(guard), is_or=False)
        self.branch(test, lambda: self.execute(case.body), lambda: self._match(subject, cases[1:]))

    def _matches(self, subject: Any, pattern: ast.pattern) -> Node:
        match pattern:
            case ast.MatchValue(value):
                return self.truth(self.operate("eq", subject, self.evaluate(value)))
            case ast.MatchSingleton(value):
                return self.truth(self.is_identical(subject, value))
            case ast.MatchOr(patterns) if not names_bound_in(pattern):
                return any_of(*(self._matches(subject, each) for each in patterns))
            case ast.MatchAs(None, name):
                if name:
                    self.bind(name, subject)
                return TRUE
            case ast.MatchSequence(patterns) if not names_bound_in(pattern):
                values = self.settled(subject)
                if not any(isinstance(each, ast.MatchStar) for each in patterns):
                    if not isinstance(values, tuple | list) or len(values) != len(patterns):
                        return FALSE
                    return all_of(*map(self._matches, values, patterns))
        raise RefusalError(f"the pattern `{ast.unparse(pattern)}` cannot be compiled; use `if`")


def _are_identical(a: Any, b: Any) -> bool:
    return bool(a.keys() == b.keys() and all(a[key] is b[key] for key in a))


def _unknown() -> Node:
    return g.placeholder((), g.BOOL)
