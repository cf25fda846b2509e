"""New code for a running kernel."""

import dataclasses

from .._compiler.plan import can_launch_each_phase, check_hooks
from .._core.deadline import Deadline
from .._core.errors import LaunchError
from .._core.signature import in_full
from .._core.types import DType, describe
from .._definitions.actor import Actor
from .._definitions.definition import Definition, Target
from .._definitions.job import Job
from .._device.resource_cache import Resource
from .lifecycle import Lifecycle
from .recipient import log
from .state import MovedError, at_home, between_messages, wait_for_copies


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
    new = actor._specialise(Target(backend.limits, old.threads, old.blocks, old.instances))
    if old.sync == "launches" and not can_launch_each_phase(new):
        raise LaunchError("with sync='launches' it can have no `resume` and no `suspend`")
    check_hooks(new, old.instances)
    if new.scratch_bytes > old.scratch_room:
        raise LaunchError(
            f"the new code needs {new.scratch_bytes:,} bytes of device memory to work in, and the "
            f"kernel was launched with {old.scratch_room:,}"
        )
    plan = dataclasses.replace(
        old,
        actor=actor,
        definition=_in_the_order_of(old.definition, new),
        earlier_checks=tuple(life.check_locations()),
    )
    spare: list[Resource] = []
    try:
        loaded = backend.load(plan, spare)
        with between_messages(life, deadline, "no reload"), life.memory.lock:
            wait_for_copies(life)
            if life.backend is not backend:
                raise MovedError
            if new.scratch_bytes:  # The new code might take what the old one left for its own.
                backend.zero(life.memory.address(old.scratch_at), new.scratch_bytes)
            life.replace_code(plan, loaded, spare)
    finally:
        backend.give_back(spare)


def _interface(definition: Definition) -> dict[str, str]:
    """All that queued messages, routes and the state depend on."""

    def words(dtype: DType | None) -> str:
        return "nothing" if dtype is None else describe(dtype)

    facts = {"the state": words(definition.state), **dict(definition.facts)}
    facts |= {f"the emit {name!r}": words(dtype) for name, dtype in definition.emits}
    facts |= {f"the outlet {name!r}": words(dtype) for name, dtype in definition.sends}
    for name, handler in definition.handlers:
        kind = "a job" if isinstance(handler, Job) else f"of {handler.scope} scope"
        kind += " and concurrent" * handler.concurrent
        sends = f", and sends {dict(sorted(handler.sends.items()))}" * bool(handler.sends)
        types = f"from {words(handler._request)} to {words(handler._reply)}"
        facts[f"handler {name!r}"] = f"{kind}, {types}{sends}"
        if handler._signature:
            parameters, result, defaults = handler._signature
            facts[f"the signature of {name!r}"] = f"from {dict(parameters)} to {result!r}"
            # Callers hold the defaults, and some are in other processes.
            facts |= {f"the default of {p!r} in {name!r}": in_full(v) for p, v in defaults}
    return facts


def _in_the_order_of(old: Definition, new: Definition) -> Definition:
    before, after = _interface(old), _interface(new)
    for what in before | after:
        if before.get(what) != after.get(what):
            raise LaunchError(
                f"only code can change, and {what} is {before.get(what, 'absent')} in the old "
                f"actor and {after.get(what, 'absent')} in the new"
            )
    by_name = dict(new.handlers)
    handlers = tuple((name, by_name[name]) for name, _ in old.handlers)
    return dataclasses.replace(new, handlers=handlers, emits=old.emits, sends=old.sends)
