"""From an object to a program for each of its public methods."""

import copy
import dataclasses
import inspect
import os
from dataclasses import dataclass, field
from typing import Any

from ....._core.code import RefusalError, require
from ....._core.effects import Emit, Outlet
from ....._core.signature import Signature, Tree
from .... import graph as g
from ....graph import Node
from ....graph.program import Role, choice_name
from ..traced import Traced, as_traced, hooks
from .foreign import attributes_of, is_users_class
from .knowledge import Knowledge, Plan, packed
from .leftovers import Leftovers
from .merging import plain_number
from .paths import PathEndedError
from .problems import FAULTS, AlreadyReportedError, Problem, TooMuchError, for_the_user, unforeseen
from .rolling import refilled
from .signatures import Request, names_used_by_others, place_of, public_methods, request_for
from .statements import Interpreter
from .survey import Survey
from .tidy import tidy
from .values import Bound, described, is_number

_MAX_PASSES = 32


@dataclass
class _Followed:
    """One method."""

    request: Request
    result: Tree = None
    outputs: dict[str, Node] = field(default_factory=dict)
    complexes: set[Role] = field(default_factory=set)
    following: dict[str, Node] = field(default_factory=dict)
    effects: list[g.Effect] = field(default_factory=list)
    checks: list[Node] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    needed: set[Node] = field(default_factory=set)  # Inputs of the graph.


def lower(instance: Any) -> g.Methods:
    """The object is never changed. What cannot be followed is a CompileError that lists it all."""
    cls, plan = type(instance), Plan()
    members = public_methods(cls)
    if not is_users_class(cls):
        text = "it has a base class from a library; keep such an object as an attribute"
        raise for_the_user(cls.__name__, [Problem(None, text)])
    for _ in range(_MAX_PASSES):
        try:
            survey = Survey(instance, knowledge := Knowledge(plan))
        except RefusalError as error:
            raise for_the_user(cls.__name__, [Problem(None, str(error))]) from None
        assumed = copy.copy(plan)
        for each in dataclasses.fields(plan):
            setattr(assumed, each.name, copy.copy(getattr(plan, each.name)))
        requests = {name: request_for(cls, member) for name, member in members.items()}
        methods = {
            name: _follow(survey, members[name], request)
            for name, request in requests.items()
            if not request.problems
        }
        problems = [problem for each in methods.values() for problem in each.problems]
        known = plan.decided | knowledge.fixed.keys()
        for problem in problems:
            knowledge.decide_first_of(problem.suspects, assumed.decided)
        if not _is_outdated(assumed, plan, known, bool(problems)):
            break
    else:
        text = "the types of its attributes never settle; give each its last type in `__init__`"
        problems.append(Problem(None, text))
    for name, request in requests.items():
        member = members[name]
        is_helper = name in names_used_by_others(cls, name) or isinstance(member, staticmethod)
        if request.problems and not is_helper and not knowledge.has_read(inspect.unwrap(member)):
            hint = ", or start the method's name with `_` if it is not to be a handler"
            problems += [Problem(place_of(member), each + hint) for each in request.problems]
    for name in sorted(methods.keys() & attributes_of(instance).keys()):
        text = f"the attribute `{name}` hides this method; give one of them another name"
        problems.append(Problem(place_of(members[name]), text))
    if not methods and not problems:
        text = "it has no public method with annotated parameters"
        if callable(instance):
            text += "; `__call__` is no handler, so give that method a public name too"
        problems.append(Problem(None, text))
    if problems:
        raise for_the_user(cls.__name__, problems)
    return _assembled(survey, methods)


def _is_outdated(assumed: Plan, plan: Plan, known: set[str], has_problems: bool) -> bool:
    """Whether the methods would come out otherwise if they were followed again."""
    names = ("types", "adopted", "choices", "disordered", "decided", "unrolled")
    if any(getattr(assumed, name) != getattr(plan, name) for name in names):
        return True
    shared = {name for pair in plan.shared for name in pair}
    is_sharing_new = plan.shared != assumed.shared and (
        plan.written_in_place or plan.compares_arrays
    )
    changed = (plan.written_in_place - assumed.written_in_place) | (plan.rebound - assumed.rebound)
    is_use_new = changed & shared and plan.written_in_place & shared
    newly_written = plan.written - assumed.written
    return bool(
        is_sharing_new or is_use_new or newly_written & known or (newly_written and has_problems)
    )


def _follow(survey: Survey, member: Any, request: Request) -> _Followed:
    method, knowledge, where = _Followed(request), survey.knowledge, place_of(member)
    with g.collecting_checks() as checks, hooks(constant=knowledge.constant):
        with g.located(f"{os.path.basename(where.file)}:{where.line}"):
            machine = Interpreter(survey, checks, where)
        with hooks(machine.aliases.on_write, machine.fix, knowledge.constant), machine.at(where):
            try:
                _run(machine, member, method)
            except TooMuchError as error:
                machine.problems.append(error.problem)
            except RefusalError as error:
                machine.problems.append(machine.problem(error))
            except PathEndedError:
                if not machine.problems:
                    machine.problems.append(machine.problem("this fails on every path"))
            except FAULTS as error:
                machine.problems.append(machine.problem(unforeseen(error)))
        method.checks = [] if checks.passed.kind == "constant" else [checks.passed]
    method.effects, method.problems = machine.effects, machine.problems
    _tidy(method)
    for name, node in method.following.items():
        if node is not knowledge.states[name][0]:
            knowledge.plan.written.add(name)
    for node, (problem, doubt) in machine.stale.items():
        if node in method.needed:
            method.problems.append(problem)
            knowledge.plan.unrolled |= {doubt.loop} - {None}
    return method


def _run(machine: Interpreter, member: Any, method: _Followed) -> None:
    root, request = machine.stand_ins.root, method.request
    function = member.__func__ if isinstance(member, staticmethod) else Bound(member, root)
    for each in (*request.args, *request.kwargs.values()):
        machine.heap.register(each)
    result = machine.call(function, request.args, request.kwargs)
    lines = [(where, value) for where, depth, value in machine.returns if depth == 1]
    differing = (where for where, value in lines if described(value) != described(lines[0][1]))
    with machine.at(next(differing, lines[-1][0]) if lines else machine.where):
        try:
            method.result = _add_outputs(machine, method, result, "result")
        except RefusalError as error:
            machine.problems.append(machine.problem(error))
        except AlreadyReportedError:
            pass
    method.following = Leftovers(machine, machine.stand_ins, machine.assignments).following


def _add_outputs(machine: Interpreter, method: _Followed, value: Any, name: str) -> Tree:
    value = machine.settled(value, "the result")
    if value is None:
        return None
    if isinstance(value, dict):
        require(all(isinstance(key, str) for key in value), "a result's keys must be strings")
        return {key: _add_outputs(machine, method, each, key) for key, each in value.items()}
    if isinstance(value, tuple | list):
        names = getattr(value, "_fields", None) or [f"{name}_{n}" for n in range(len(value))]
        made = [_add_outputs(machine, method, *each) for each in zip(value, names, strict=True)]
        return tuple(made) if isinstance(value, tuple) else made
    require(
        isinstance(value, Traced) or is_number(value),
        f"{described(value)} cannot be returned; return arrays and numbers, alone or in tuples, "
        "lists and dicts, or start the method's name with `_` if it is not to be a handler",
    )
    parts = as_traced(plain_number(value)).parts
    require(parts[0].size, "an empty array cannot be returned; return None")
    while name in method.outputs:
        name += "_"
    method.outputs[name] = packed(parts)
    method.complexes |= {("output", name)} if parts[1:] else set()
    return name


def _tidy(method: _Followed) -> None:
    effects = [node for effect in method.effects for node in effect.nodes()]
    roots = tidy([*method.outputs.values(), *method.following.values(), *effects, *method.checks])
    method.needed = {node for node in g.in_order(roots) if node.kind == "input"}
    new = iter(roots)
    method.outputs = {name: next(new) for name in method.outputs}
    method.following = {name: next(new) for name in method.following}
    method.effects = [refilled(effect, new) for effect in method.effects]
    method.checks = list(new)


def _assembled(survey: Survey, methods: dict[str, _Followed]) -> g.Methods:
    knowledge = survey.knowledge
    needed = {node for each in methods.values() for node in each.needed}
    weights = {
        name: weight
        for name, weight in knowledge.weights.items()
        if weight.is_replaceable or weight.node in needed
    }
    complexes: set[Role] = {
        ("state", name)
        for name, place in survey.leaves.items()
        if place.node and place.type and place.type.dtype.kind == "c"
    }
    programs = {
        name: g.Program(
            inputs=each.request.inputs,
            outputs=each.outputs,
            signature=Signature(
                tuple(each.request.trees.items()), each.result, tuple(each.request.defaults.items())
            ),
            weights=weights,
            states={
                own: g.State(node, first, each.following.get(own, node), knowledge.halves.get(own))
                for own, (node, first) in knowledge.states.items()
            },
            aliases=knowledge.aliases,
            effects=each.effects,
            checks=each.checks,
            complexes=frozenset(complexes | each.complexes | each.request.complexes),
        )
        for name, each in methods.items()
    }
    channels = survey.channels.items()
    return g.Methods(
        programs,
        emits={name: each.dtype for name, each in channels if isinstance(each, Emit)},
        sends={name: each.dtype for name, each in channels if isinstance(each, Outlet)},
        fixed=knowledge.fixed,
        choices={
            name: {choice_name(each): n for each, n in place.choices.items()}
            for name, place in survey.leaves.items()
            if place.choices
        },
    )
