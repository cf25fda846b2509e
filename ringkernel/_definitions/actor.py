"""Actor: what a kernel is made from. It is immutable and picklable."""

import abc
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType, MappingProxyType
from typing import Any, ClassVar, Generic

from .._core import actor_file
from .._core.code import Code, Linkable, Source, read_code, read_linkables, several
from .._core.cpp_names import BODY_NAMES, by_name, check_cpp_name, check_identifier
from .._core.errors import MessageError
from .._core.signature import Interface
from .._core.types import (
    HOW_TO_WRITE,
    DType,
    describe,
    public,
    resolve,
)
from .._lowering.python import Setting, translate
from .._native import WIRE
from . import saved
from .definition import Definition, Target
from .handler import Body, Handler, PublicType, message_type, named, read_body, refuse_tensors

MAX_LOCAL_BYTES = 16 << 10
MAX_OUTBOX_BYTES = 18 << 10

# The keys of a pickled actor. Less the underscore, each is a field of its Definition.
_STORED = (
    *("_handlers", "state", "_emits", "_sends", "_preamble", "_shared", "_local", "_resume"),
    *("_suspend", "_include_dirs", "_defines", "_options", "_link"),
)


def _optional(spec: Any, what: str) -> DType | None:
    return None if spec is None else resolve(spec, what)


def state_type(spec: Any) -> DType | None:
    if spec is None or (isinstance(spec, list | dict) and not spec):
        return None
    dtype = resolve(spec, "state", f"{HOW_TO_WRITE}, and give initial values to `launch`")
    if not dtype.names or public(dtype) is not dtype:
        raise MessageError(
            f"state must have named fields, as in [('total', 'f4')], not {describe(dtype)}"
        )
    return dtype


@dataclass(frozen=True, init=False, repr=False)
class Actor(Generic[Interface]):
    """A definition of a kernel: its handlers, its state and the code around them.

    `state` is a record that lasts as long as the kernel. `emits` maps names to the types that
    handlers may emit, and `sends` does the same for the outlets through which they send to other
    kernels. `preamble` holds helpers: CUDA C++, a Path, or a list of those. `shared` (a
    block's) and `local` (a thread's) are on-chip caches that last one lease: the `resume` body
    fills them and the `suspend` body saves them. `options` go to NVRTC. `link` is code whose device
    functions the bodies call, of the kinds that `Runtime.load` takes.
    """

    _definition: Definition
    _KIND: ClassVar[str] = "actor"  # Which class reads its file.

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        *,
        state: Any = None,
        emits: Mapping[str, Any] | None = None,
        sends: Mapping[str, Any] | None = None,
        preamble: Source | Sequence[Source] | None = None,
        shared: Any = None,
        local: Any = None,
        resume: Body | None = None,
        suspend: Body | None = None,
        include_dirs: Source | Iterable[Source] = (),
        defines: Mapping[str, str | int | float | None] | None = None,
        options: str | Iterable[str] = (),
        link: Linkable | Iterable[Linkable] = (),
    ) -> None:
        given = Definition(
            handlers=tuple(named(handlers, "handlers").items()),
            state=state_type(state),
            emits=tuple(
                (check_cpp_name(name, "an emit"), message_type(spec, f"the emit {name!r}"))
                for name, spec in named(emits or {}, "emits").items()
            ),
            sends=tuple(
                (check_cpp_name(name, "an outlet"), message_type(spec, f"the outlet {name!r}"))
                for name, spec in named(sends or {}, "sends").items()
            ),
            preamble=tuple(read_code(part, "a preamble") for part in several(preamble)),
            shared=_optional(shared, "shared"),
            local=_optional(local, "local"),
            resume=None,
            suspend=None,
            include_dirs=tuple(Path(folder).resolve() for folder in several(include_dirs)),
            defines=tuple(
                _define(name, value) for name, value in by_name(defines or {}, "defines").items()
            ),
            options=several(options),
            link=read_linkables(link),
        )
        _check(given)
        types = {"state": given.state, "shared": given.shared, "local": given.local}
        setting = Setting(types, dict(given.emits), dict(given.sends), scope="block")
        vars(self)["_definition"] = replace(
            given,
            handlers=tuple((name, each._bound_to(setting)) for name, each in given.handlers),
            resume=_hook(resume, "resume", setting),
            suspend=_hook(suspend, "suspend", setting),
        )

    def _specialise(self, target: Target) -> Definition:
        """What a launch or a reload compiles. Override it if the code depends on the target."""
        return self._definition

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one file, which `rk.load` reads in any later release and on any card.

        The path keeps its old contents until it has all of the new. An actor that includes the
        user's own headers is refused.
        """
        actor_file.write(path, {"kind": self._KIND, "actor": self._to_file()})

    def _to_file(self) -> dict[str, Any]:
        """Plain data, with no path and none of the library's own code."""
        return saved.to_data(self._definition)

    @classmethod
    def _from_file(cls, data: dict[str, Any]) -> "Actor[Any]":
        return cls(**saved.arguments_in(data))

    def __getstate__(self) -> dict[str, Any]:
        stored = {key: getattr(self._definition, key.lstrip("_")) for key in _STORED}
        stored["_include_dirs"] = tuple(map(str, stored["_include_dirs"]))
        return _all_but(vars(self), ["_definition"]) | stored

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_all_but(state, _STORED), _definition=_stored_definition(state))

    @property
    def state(self) -> DType | None:
        return self._definition.state

    @property
    def handlers(self) -> Mapping[str, Handler]:
        return MappingProxyType(dict(self._definition.handlers))

    @property
    def emits(self) -> Mapping[str, PublicType]:
        return MappingProxyType({name: public(dtype) for name, dtype in self._definition.emits})

    @property
    def sends(self) -> Mapping[str, PublicType]:
        return MappingProxyType({name: public(dtype) for name, dtype in self._definition.sends})

    @property
    def shared(self) -> PublicType:
        return public(self._definition.shared)

    @property
    def local(self) -> PublicType:
        return public(self._definition.local)

    def __repr__(self) -> str:
        state = "" if self.state is None else f", state {describe(self.state)}"
        return f"<Actor with handlers {list(self.handlers)}{state}>"


class LibraryActor(Actor, abc.ABC):
    """One with the library's code. Its attributes are its arguments, and only those are pickled.

    So it loads on any installation, and runs that one's code.
    """

    @abc.abstractmethod
    def _build(self) -> None:
        """Calls Actor's constructor, with what the attributes say."""

    @abc.abstractmethod
    def _upgrade(self, attributes: dict[str, Any], stored: Definition) -> dict[str, Any]:
        """Its attributes, from a pickle of the first release. Those hold a definition."""

    def __getstate__(self) -> dict[str, Any]:
        return _all_but(vars(self), ["_definition"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.keys() >= set(_STORED):
            state = self._upgrade(_all_but(state, _STORED), _stored_definition(state))
        vars(self).update(state)
        self._build()


def _all_but(attributes: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}


def _stored_definition(state: Mapping[str, Any]) -> Definition:
    fields = {key.lstrip("_"): state[key] for key in _STORED}
    fields["include_dirs"] = tuple(map(Path, fields["include_dirs"]))
    return Definition(**fields)


def _check(given: Definition) -> None:
    if not given.handlers:
        raise ValueError("an actor needs at least one handler")
    for name, handler in given.handlers:
        check_identifier(name, "a handler")
        if not isinstance(handler, Handler):
            raise TypeError(f"handler {name!r} must be a Handler, not {type(handler).__name__}")
    for _, dtype in given.emits:
        refuse_tensors(dtype, "an emit")
    if len(given.sends) > (limit := WIRE["kMaxOutlets"]):
        raise ValueError(f"an actor has at most {limit} outlets, not {len(given.sends)}")
    for name, dtype in given.sends:
        refuse_tensors(dtype, "an outlet")
        if dtype.itemsize > WIRE["kMaxInlineBytes"]:
            raise MessageError(
                f"the outlet {name!r} takes {dtype.itemsize:,} bytes; the limit is 4 KiB"
            )
    refuse_tensors(given.shared, "shared")
    refuse_tensors(given.local, "local")
    if given.local is not None and given.local.itemsize > MAX_LOCAL_BYTES:
        raise MessageError(
            f"local takes {given.local.itemsize:,} bytes; the limit is {MAX_LOCAL_BYTES:,}"
        )
    if clashes := dict(given.defines).keys() & (given.cpp_names() | BODY_NAMES):
        raise MessageError(f"defines would replace names that bodies use: {sorted(clashes)}")
    if not all(isinstance(option, str) for option in given.options):
        raise TypeError(f"options must be strings, not {given.options!r}")
    _check_sends(given)


def _check_sends(definition: Definition) -> None:
    outlets = dict(definition.sends)
    largest = max((dtype.itemsize for dtype in outlets.values()), default=0)
    for name, handler in definition.handlers:
        sends = dict(handler._sends_among(outlets))
        if unknown := sorted(sends.keys() - outlets.keys()):
            raise MessageError(
                f"handler {name!r} sends through {unknown[0]!r}, and the actor's `sends` "
                f"has {list(outlets)}"
            )
        if (count := sum(sends.values())) * largest > MAX_OUTBOX_BYTES:
            raise MessageError(
                f"handler {name!r} sends {count} values of up to {largest:,} bytes; "
                f"the limit is {MAX_OUTBOX_BYTES:,} bytes in all"
            )


def _hook(body: Body | None, what: str, setting: Setting) -> Code | None:
    if isinstance(body, FunctionType):
        return translate(body, setting)
    return None if body is None else read_body(body, what)


def _define(name: str, value: str | int | float | None) -> tuple[str, str]:
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if "\n" in text or text.endswith("\\"):
        raise MessageError(f"the define {name!r} must fit on one line")
    return check_cpp_name(name, "a define"), text
