"""Handler: the code that answers one kind of message, and its types."""

import collections
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from types import FunctionType, MappingProxyType
from typing import Any, Literal, TypeAlias

from .._core.code import Code, Source, read_code
from .._core.cpp_names import by_name
from .._core.cpp_text import bare
from .._core.errors import MessageError
from .._core.signature import Signature
from .._core.types import (
    UNIT,
    USE_A_TENSOR,
    DType,
    Tensor,
    Vector,
    describe_or_none,
    public,
    resolve,
    tensors_in,
    vectors_in,
)
from .._core.uses import has_own_send, outlets_in
from .._lowering.python import Setting, read_function, translate
from .._native import WIRE

Scope: TypeAlias = Literal["thread", "block", "grid"]
Body: TypeAlias = Source | Callable[..., Any]
PublicType: TypeAlias = DType | Vector | Tensor | None

MAX_PAYLOAD_BYTES = 1 << 20
MAX_VECTORS = 16
MAX_SENDS = 64


def named(given: Mapping[str, Any], what: str) -> Mapping[str, Any]:
    if len(by_name(given, what)) > WIRE["kMaxHandlers"]:
        raise ValueError(f"an actor has at most {WIRE['kMaxHandlers']} {what}, not {len(given)}")
    return given


def message_type(spec: Any, what: str) -> DType:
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


def read_body(body: Body, what: str) -> Code:
    if callable(body):
        raise TypeError(f"{what} in Python must be a plain `def`, not a {type(body).__name__}")
    return read_code(body, what)


def refuse_tensors(dtype: DType | None, what: str) -> None:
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
    # Only `_described` sets these, so most handlers and all old pickles use the class's.
    _signature: Signature | None = field(default=None, init=False, hash=False)
    _problems: tuple[str, ...] = field(default=(), init=False)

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
            source = read_function(body)
            code, outlets = Code(source.text), source.outlets
        else:
            code = read_body(body, "a handler's body")
            outlets = outlets_in(code.text)
            if scope == "thread" and "__syncthreads" in bare(code.text):
                raise ValueError(
                    "one thread runs this handler, so __syncthreads() would wait for ever: "
                    "give it scope='block'"
                )
        vars(self).update(
            _body=code,
            _request=None if request is None else message_type(request, "the request"),
            _reply=None if reply is None else message_type(reply, "the reply"),
            scope=scope,
            concurrent=bool(concurrent),
        )
        sends = collections.Counter(outlets) if sends is None else sends
        vars(self)["_sends"] = tuple(named(sends, "sends").items())
        counts = sends.values()
        if not all(type(count) is int and count > 0 for count in counts) or sum(counts) > MAX_SENDS:
            raise ValueError(f"sends must be counts from 1, and {MAX_SENDS} in all, not {sends}")
        if concurrent and scope == "grid":
            raise ValueError("a message of grid scope takes every thread: it cannot be concurrent")
        refuse_tensors(self._reply, "a reply")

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

    def _sends_among(self, outlets: Container[str]) -> tuple[tuple[str, int], ...]:
        """Less what are only members of a variable named `send`."""
        known = tuple((outlet, count) for outlet, count in self._sends if outlet in outlets)
        if known == self._sends:
            return known
        function = vars(self).get("_function")
        is_hidden = read_function(function).assigns_to_send if function else has_own_send(self.body)
        return known if is_hidden else self._sends

    def _bound_to(self, setting: Setting) -> "Handler":
        """As part of an actor, where its body is CUDA C++."""
        body, sends = self._body, self._sends_among(setting.sends)
        if function := vars(self).get("_function"):
            types = {"request": self._request, "reply": self._reply, **setting.types}
            body = translate(function, setting._replace(types=types, scope=self.scope))
        if body is self._body and sends == self._sends:
            return self
        return self._with(_body=body, _sends=sends)

    def _described(self, signature: Signature | None, problems: tuple[str, ...]) -> "Handler":
        """A copy that stands for a function, whose signature `kernel.methods` then has.

        The signature's leaves are fields of the request and of the reply. `problems[n]` is the
        error's text for `ctx.fail(n + 1)`.
        """
        return self._with(_signature=signature, _problems=tuple(problems))

    def _with(self, **attributes: Any) -> "Handler":
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **attributes)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """A translation can be loaded where its function cannot."""
        return vars(self) | ({"_function": None} if self._body.is_translated else {})

    def _dtypes(self) -> list[DType | None]:
        return [self._request, self._reply]

    def _bodies(self) -> list[Code]:
        return [self._body]

    def _encoder(self, life: Any, what: str) -> Callable[[Any, float | None], Any] | None:
        """For the library's own: takes the place of `borrow` in codec.py."""
        return None

    def _writes_arrays(self) -> bool:
        """Whether a request refers to arrays by other means than a Tensor."""
        return False

    def _refers_to_arrays(self) -> bool:
        """Such a request means nothing in another process."""
        return bool(tensors_in(self._request)) or self._writes_arrays()

    def __repr__(self) -> str:
        request, reply = map(describe_or_none, (self._request, self._reply))
        return f"<Handler {request} -> {reply}, {self.scope} scope>"
