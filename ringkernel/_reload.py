"""New code for a running kernel."""

import copy
import dataclasses

from ._backends.stock import Resource
from ._deadline import Deadline
from ._definitions import Actor
from ._errors import LaunchError
from ._jobs import Job
from ._lifecycle import Lifecycle, log
from ._plan import can_relay, check_hooks
from ._state import MovedError, at_home, between_messages, wait_for_copies
from ._types import DType, describe


def reload(life: Lifecycle, actor: Actor, timeout: float | None) -> None:
    deadline = Deadline(timeout)
    life.check_usable()
    if not isinstance(actor, Actor):
        raise TypeError(f"reload takes an Actor, not {type(actor).__name__}")
    try:
        at_home(life, deadline, "no reload", lambda: _attempt(life, actor, deadline))
    except LaunchError as error:
        raise LaunchError(f"cannot reload {life.about()}: {error}") from error.__cause__
    log.debug("%s has new code", life.about())


def _attempt(life: Lifecycle, actor: Actor, deadline: Deadline) -> None:
    backend, old = life.backend, life.plan
    if old.ptx:
        raise LaunchError("it is written in PTX")
    if old.sync == "launches" and not can_relay(actor):
        raise LaunchError("with sync='launches' it can have no `resume` and no `suspend`")
    check_hooks(actor, old.instances)
    actor = actor._fit(backend.room, old.threads, old.blocks)
    plan = dataclasses.replace(
        old, actor=_in_the_order_of(old.actor, actor), earlier_sites=tuple(life.sites())
    )
    spare: list[Resource] = []
    try:
        program = backend.load(plan, spare)
        with between_messages(life, deadline, "no reload"), life.memory_lock:
            wait_for_copies(life)
            if life.backend is not backend:
                raise MovedError
            life.open_console(plan)
            backend.swap(life.placement, life.name, plan, program, spare)
            life.plan = plan
    finally:
        backend.give_back(spare)


def _interface(actor: Actor) -> dict[str, str]:
    """All that queued messages, routes and the state depend on."""

    def words(dtype: DType | None) -> str:
        return "nothing" if dtype is None else describe(dtype)

    facts = {"the state": words(actor.state), **actor._facts()}
    facts |= {f"the emit {name!r}": words(dtype) for name, dtype in actor._emits}
    facts |= {f"the outlet {name!r}": words(dtype) for name, dtype in actor._sends}
    for name, handler in actor._handlers:
        kind = "a job" if isinstance(handler, Job) else f"of {handler.scope} scope"
        kind += " and concurrent" * handler.concurrent
        sends = f", and sends {dict(sorted(handler.sends.items()))}" * bool(handler.sends)
        types = f"from {words(handler._request)} to {words(handler._reply)}"
        facts[f"handler {name!r}"] = f"{kind}, {types}{sends}"
    return facts


def _in_the_order_of(old: Actor, new: Actor) -> Actor:
    before, after = _interface(old), _interface(new)
    for what in before | after:
        if before.get(what) != after.get(what):
            raise LaunchError(
                f"only code can change, and {what} is {before.get(what, 'absent')} in the old "
                f"actor and {after.get(what, 'absent')} in the new"
            )
    ordered = copy.copy(new)
    handlers = tuple((name, new.handlers[name]) for name in old.handlers)
    vars(ordered).update(_handlers=handlers, _emits=old._emits, _sends=old._sends)
    return new if ordered == new else ordered
