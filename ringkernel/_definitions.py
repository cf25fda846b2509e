"""Actor and Handler: what a kernel is made from. Both are immutable and picklable."""

import ast
import collections
import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

from ._code import Binary, Code, Linkable, Source, bare, read_code, read_linkables, several
from ._errors import MessageError
from ._names import BODY_NAMES, by_name, check_cpp_name, check_identifier
from ._native import WIRE
from ._python import Setting, read_function, translate
from ._types import (
    HOW_TO_WRITE,
    UNIT,
    USE_A_TENSOR,
    DType,
    Tensor,
    Vector,
    describe,
    parts_of,
    public,
    resolve,
    tensors_in,
    vectors_in,
)

Scope: TypeAlias = Literal["thread", "block", "grid"]
Body: TypeAlias = Source | Callable[..., Any]
Occasion: TypeAlias = Literal["launch", "update", "update of an instance"]
PublicType: TypeAlias = DType | Vector | Tensor | None

MAX_PAYLOAD_BYTES = 1 << 20
MAX_VECTORS = 16
MAX_LOCAL_BYTES = 16 << 10
MAX_SENDS = 64
MAX_OUTBOX_BYTES = 18 << 10

_SEND = re.compile(r"(?<![\w.>])send\s*\.\s*(\w+)")


class Room(NamedTuple):
    """What a device offers to an actor of the library's own, which cuts its code to fit."""

    grid_blocks: int = 4  # The default for a handler of grid scope.
    shared_bytes: int = 64 << 10  # The most for a block, static and dynamic together.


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


def _message_type(spec: Any, what: str) -> DType:
    dtype = resolve(spec, what)
    vectors = len(list(vectors_in(dtype)))
    if vectors > MAX_VECTORS:
        raise MessageError(f"{what} has {vectors} Vectors; the limit is {MAX_VECTORS}")
    if (size := dtype.itemsize - vectors * UNIT) > MAX_PAYLOAD_BYTES:
        raise MessageError(
            f"{what} takes {size:,} bytes; the limit for a message is {MAX_PAYLOAD_BYTES:,} "
            f"(1 MiB): {USE_A_TENSOR} in the request"
        )
    return dtype


def _read_body(body: Body, what: str) -> Code:
    if callable(body):
        raise TypeError(f"{what} in Python must be a plain `def`, not a {type(body).__name__}")
    return read_code(body, what)


def _outlets_in(tree: ast.AST) -> list[str]:
    """The NAME of each `send.NAME`."""
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return [node.attr for node in attributes if ast.unparse(node.value) == "send"]


def _refuse_tensors(dtype: DType | None, what: str) -> None:
    if tensors_in(dtype):
        raise MessageError(f"{what} cannot hold a Tensor: only a request and the state can")


@dataclass(frozen=True, init=False, repr=False)
class Handler:
    """The code that answers one kind of message.

    `body` is CUDA C++, or a Python function that an Actor translates to that. `request` and
    `reply` are types, or None. `scope` is who runs one message: one "thread", the whole "block",
    or the "grid" of all blocks. With `concurrent`, the messages of a `map` run at the same time.
    `sends` is the most that one message sends through each of the actor's outlets; the default is
    one for each `send.NAME(...)` in the body.
    """

    _body: Code
    _request: DType | None
    _reply: DType | None
    scope: Scope
    concurrent: bool
    _sends: tuple[tuple[str, int], ...]

    def __init__(
        self,
        body: Body,
        *,
        request: Any = None,
        reply: Any = None,
        scope: Scope = "thread",
        concurrent: bool = False,
        sends: Mapping[str, int] | None = None,
    ) -> None:
        if scope not in ("thread", "block", "grid"):
            raise ValueError(f"scope must be 'thread', 'block' or 'grid', not {scope!r}")
        if isinstance(body, FunctionType):
            vars(self)["_function"] = body
            tree = read_function(body).tree
            code, outlets = Code(ast.unparse(tree)), _outlets_in(tree)
        else:
            code = _read_body(body, "a handler's body")
            outlets = _SEND.findall(bare(code.text))
            if scope == "thread" and "__syncthreads" in bare(code.text):
                raise ValueError(
                    "one thread runs this handler, so __syncthreads() would wait for ever: "
                    "give it scope='block'"
                )
        vars(self).update(
            _body=code,
            _request=None if request is None else _message_type(request, "the request"),
            _reply=None if reply is None else _message_type(reply, "the reply"),
            scope=scope,
            concurrent=bool(concurrent),
        )
        sends = collections.Counter(outlets) if sends is None else sends
        vars(self)["_sends"] = tuple(_named(sends, "sends").items())
        counts = sends.values()
        if not all(type(count) is int and count > 0 for count in counts) or sum(counts) > MAX_SENDS:
            raise ValueError(f"sends must be counts from 1, and {MAX_SENDS} in all, not {sends}")
        if concurrent and scope == "grid":
            raise ValueError("a message of grid scope takes every thread: it cannot be concurrent")
        _refuse_tensors(self._reply, "a reply")

    @property
    def body(self) -> str:
        """In an actor's handler it is CUDA C++, even if it was given as Python."""
        return self._body.text

    @property
    def request(self) -> PublicType:
        return public(self._request)

    @property
    def reply(self) -> PublicType:
        return public(self._reply)

    @property
    def sends(self) -> Mapping[str, int]:
        return MappingProxyType(dict(self._sends))

    def _translated(self, setting: Setting) -> "Handler":
        """With a body in CUDA C++, if it was given a Python function."""
        if not (function := vars(self).get("_function")):
            return self
        types = {"request": self._request, "reply": self._reply, **setting.types}
        text = translate(function, setting._replace(types=types, has_team=self.scope != "thread"))
        handler = copy.copy(self)
        vars(handler).update(_body=Code(text, is_translated=True), _function=function)
        return handler

    def __getstate__(self) -> dict[str, Any]:
        """A translation can be loaded where its function cannot."""
        return vars(self) | ({"_function": None} if self._body.is_translated else {})

    def _dtypes(self) -> list[DType | None]:
        return [self._request, self._reply]

    def _bodies(self) -> list[Code]:
        return [self._body]

    def _encoder(self, life: Any, what: str) -> Callable[[Any, float | None], Any] | None:
        """For the library's own: takes the place of `lend` in _codec.py."""
        return None

    def _writes_arrays(self) -> bool:
        """Whether a request refers to arrays by other means than a Tensor."""
        return False

    def _refers_to_arrays(self) -> bool:
        """Such a request means nothing in another process."""
        return bool(tensors_in(self._request)) or self._writes_arrays()

    def __repr__(self) -> str:
        request, reply = (None if t is None else describe(t) for t in (self._request, self._reply))
        return f"<Handler {request} -> {reply}, {self.scope} scope>"


@dataclass(frozen=True, init=False, repr=False)
class Actor:
    """A definition of a kernel: its handlers, its state and the code around them.

    `state` is a record that lasts as long as the kernel. `emits` maps names to the types that
    handlers may emit, and `sends` does the same for the outlets through which they send to other
    kernels. `preamble` holds helpers: CUDA C++, a Path, or a list of those. `shared` (a
    block's) and `local` (a thread's) are on-chip caches that last one lease: the `resume` body
    fills them and the `suspend` body saves them. `options` go to NVRTC. `link` is code whose device
    functions the bodies call, of the kinds that `Runtime.load` takes.
    """

    _handlers: tuple[tuple[str, Handler], ...]
    state: DType | None
    _emits: tuple[tuple[str, DType], ...]
    _sends: tuple[tuple[str, DType], ...]
    _preamble: tuple[Code, ...]
    _shared: DType | None
    _local: DType | None
    _resume: Code | None
    _suspend: Code | None
    _include_dirs: tuple[Path, ...]
    _defines: tuple[tuple[str, str], ...]
    _options: tuple[str, ...]
    _link: tuple[Code | Binary, ...]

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
        vars(self).update(
            _handlers=tuple(_named(handlers, "handlers").items()),
            state=state_type(state),
            _emits=tuple(
                (check_cpp_name(name, "an emit"), _message_type(spec, f"the emit {name!r}"))
                for name, spec in _named(emits or {}, "emits").items()
            ),
            _sends=tuple(
                (check_cpp_name(name, "an outlet"), _message_type(spec, f"the outlet {name!r}"))
                for name, spec in _named(sends or {}, "sends").items()
            ),
            _preamble=tuple(read_code(part, "a preamble") for part in several(preamble)),
            _shared=_optional(shared, "shared"),
            _local=_optional(local, "local"),
            _include_dirs=tuple(Path(folder).resolve() for folder in several(include_dirs)),
            _defines=tuple(
                _define(name, value) for name, value in by_name(defines or {}, "defines").items()
            ),
            _options=several(options),
            _link=read_linkables(link),
        )
        self._check()
        types = {"state": self.state, "shared": self._shared, "local": self._local}
        setting = Setting(types, dict(self._emits), dict(self._sends), has_team=True)
        vars(self).update(
            _handlers=tuple((name, each._translated(setting)) for name, each in self._handlers),
            _resume=_hook(resume, "resume", setting),
            _suspend=_hook(suspend, "suspend", setting),
        )

    def _check(self) -> None:
        if not self._handlers:
            raise ValueError("an actor needs at least one handler")
        for name, handler in self._handlers:
            check_identifier(name, "a handler")
            if not isinstance(handler, Handler):
                raise TypeError(f"handler {name!r} must be a Handler, not {type(handler).__name__}")
        for _, dtype in self._emits:
            _refuse_tensors(dtype, "an emit")
        self._check_sends()
        _refuse_tensors(self._shared, "shared")
        _refuse_tensors(self._local, "local")
        if self._local is not None and self._local.itemsize > MAX_LOCAL_BYTES:
            raise MessageError(
                f"local takes {self._local.itemsize:,} bytes; the limit is {MAX_LOCAL_BYTES:,}"
            )
        if clashes := dict(self._defines).keys() & (self._cpp_names() | BODY_NAMES):
            raise MessageError(f"defines would replace names that bodies use: {sorted(clashes)}")
        if not all(isinstance(option, str) for option in self._options):
            raise TypeError(f"options must be strings, not {self._options!r}")

    def _check_sends(self) -> None:
        if len(self._sends) > (limit := WIRE["kMaxOutlets"]):
            raise ValueError(f"an actor has at most {limit} outlets, not {len(self._sends)}")
        for name, dtype in self._sends:
            _refuse_tensors(dtype, "an outlet")
            if dtype.itemsize > WIRE["kMaxInlineBytes"]:
                raise MessageError(
                    f"the outlet {name!r} takes {dtype.itemsize:,} bytes; the limit is 4 KiB"
                )
        largest = max((dtype.itemsize for _, dtype in self._sends), default=0)
        for name, handler in self._handlers:
            if unknown := sorted(handler.sends.keys() - self.sends.keys()):
                raise MessageError(
                    f"handler {name!r} sends through {unknown[0]!r}, and the actor's `sends` "
                    f"has {list(self.sends)}"
                )
            if (count := sum(handler.sends.values())) * largest > MAX_OUTBOX_BYTES:
                raise MessageError(
                    f"handler {name!r} sends {count} values of up to {largest:,} bytes; "
                    f"the limit is {MAX_OUTBOX_BYTES:,} bytes in all"
                )

    def _dtypes(self) -> list[DType]:
        dtypes = [self.state, self._shared, self._local]
        dtypes += [dtype for _, dtype in self._emits + self._sends]
        dtypes += [t for _, handler in self._handlers for t in handler._dtypes()]
        return [dtype for dtype in dtypes if dtype is not None]

    def _parts(self) -> list[DType]:
        """Every record and scalar in any of its types."""
        return [part for dtype in self._dtypes() for part in parts_of(dtype)]

    def _cpp_names(self) -> set[str]:
        """The names of all fields, emits and outlets."""
        fields = {name for part in self._parts() for name in part.names or ()}
        return fields | self.emits.keys() | self.sends.keys()

    def _pieces(self) -> list[Code]:
        """Its preamble and bodies, in the order that they are compiled."""
        bodies = [body for _, handler in self._handlers for body in handler._bodies()]
        return [*self._preamble, *bodies, *filter(None, (self._resume, self._suspend))]

    def _folders(self) -> tuple[Path, ...]:
        """Where its includes are looked for, besides what its options say."""
        beside = [code.path.parent for code in self._pieces() if code.path]
        return tuple(dict.fromkeys([*beside, *self._include_dirs]))

    def _common_text(self) -> str:
        """The code and the macros that every body can use, for searching."""
        texts = [code.text for code in self._preamble] + [value for _, value in self._defines]
        return "\n".join([*texts, *self._options])

    def _mentions(self, word: str) -> bool:
        """Whether any of its code or its macros has the word."""
        texts = [handler.body for _, handler in self._handlers]
        texts += [hook.text for hook in (self._resume, self._suspend) if hook]
        return any(word in text for text in [*texts, self._common_text()])

    # The library's own actors override these, as far as `_layout`.

    def _fit(self, room: Room, threads: int | None, blocks: int | None) -> "Actor":
        """The actor as it is to be launched. `threads` and `blocks` are what was asked for."""
        return self

    def _preferred_threads(self) -> int | None:
        return None

    def _preferred_blocks(self) -> int | None:
        return None

    def _tuning(self, threads: int, blocks: int, instances: int) -> dict[str, object]:
        """Macros that depend on the launch."""
        return {}

    def _assist(self) -> Code | None:
        """What the blocks after the first run, until `ctx.rk_has_order()`."""
        return None

    def _scratch_bytes(self) -> int:
        """Device memory that is not state, at `ctx.rk_scratch()`. It starts zeroed."""
        return 0

    def _state_from(
        self, values: Mapping[str, Any], pool: Any, what: str, occasion: Occasion
    ) -> Mapping[str, Any]:
        """State fields from what the user gave."""
        return values

    def _facts(self) -> dict[str, str]:
        """What `reload` must not change, besides names and types."""
        return {}

    def _layout(self) -> str:
        """What the state's bytes mean, where its type does not say. Checkpoints store this."""
        return ""

    @property
    def handlers(self) -> Mapping[str, Handler]:
        return MappingProxyType(dict(self._handlers))

    @property
    def emits(self) -> Mapping[str, PublicType]:
        return MappingProxyType({name: public(dtype) for name, dtype in self._emits})

    @property
    def sends(self) -> Mapping[str, PublicType]:
        return MappingProxyType({name: public(dtype) for name, dtype in self._sends})

    @property
    def shared(self) -> PublicType:
        return public(self._shared)

    @property
    def local(self) -> PublicType:
        return public(self._local)

    def __repr__(self) -> str:
        state = "" if self.state is None else f", state {describe(self.state)}"
        return f"<Actor with handlers {list(self.handlers)}{state}>"


def _hook(body: Body | None, what: str, setting: Setting) -> Code | None:
    if isinstance(body, FunctionType):
        return Code(translate(body, setting), is_translated=True)
    return None if body is None else _read_body(body, what)


def _named(given: Mapping[str, Any], what: str) -> Mapping[str, Any]:
    if len(by_name(given, what)) > WIRE["kMaxHandlers"]:
        raise ValueError(f"an actor has at most {WIRE['kMaxHandlers']} {what}, not {len(given)}")
    return given


def _define(name: str, value: str | int | float | None) -> tuple[str, str]:
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if "\n" in text or text.endswith("\\"):
        raise MessageError(f"the define {name!r} must fit on one line")
    return check_cpp_name(name, "a define"), text
