"""What a kernel asks of its callers' arguments, in the same words here and on a cluster.

`about` names the kernel, and the handler if there is one.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._core.convert import Array
from .._core.errors import MessageError
from .._core.types import DType, describe, fields_of, is_plain


def unknown_handler(about: str, name: object, known: Iterable[str]) -> MessageError:
    return MessageError(f"{about} has no handler {name!r}; it has {list(known)}")


def no_instance(about: str, count: int) -> MessageError:
    return MessageError(
        f"{about} has {count} instances: send to one as kernel[index], or to all with broadcast()"
    )


def unfit_request(error: MessageError, given: Any, check: Callable[[Any], object]) -> MessageError:
    """`check` has refused `given`. This adds advice if that looks like an array of requests."""
    if isinstance(given, list | np.ndarray):
        with contextlib.suppress(IndexError, MessageError):
            check(given[0])
            return MessageError(f"{error}; to send each of an array of requests, use `map`")
    return error


def state_fields(
    about: str, state: DType | None, names: Iterable[str] | None
) -> dict[str, tuple[DType, int]]:
    """The type and offset of each. None is all of them."""
    known = {} if state is None else {name: (t, at) for name, t, at in fields_of(state)}
    wanted = [names] if isinstance(names, str) else list(known if names is None else names)
    for name in wanted:
        if name not in known:
            raise MessageError(f"{about}: the state has no field {name!r}; it has {list(known)}")
    return {name: known[name] for name in wanted}


def _can_hold(out: object, dtype: DType, *count: int) -> bool:
    layout = (dtype.base, (*count, *dtype.shape))
    return isinstance(out, np.ndarray) and out.flags.writeable and (out.dtype, out.shape) == layout


def check_out(about: str, reply: DType | None, out: object) -> None:
    if reply is None or not is_plain(reply) or not _can_hold(out, reply):
        raise unfit_out(about, reply, out)


def unfit_out(about: str, reply: DType | None, out: object) -> MessageError:
    if reply is None or not is_plain(reply):
        return MessageError(f"{about}: `out` needs a reply of a fixed size")
    found = f"a {type(out).__name__}"
    if isinstance(out, np.ndarray):
        found = f"{'' if out.flags.writeable else 'read-only '}{out.dtype}{list(out.shape)}"
    return MessageError(f"{about}: `out` must be a writable {describe(reply)} array, not {found}")


# The rest is for `map` and `broadcast`, with arrays on the host.


def count_requests(about: str, request: DType | None, requests: Any) -> int:
    if request is None:
        if isinstance(requests, int | np.integer) and requests >= 0:
            return int(requests)
        raise MessageError(f"{about} takes no request, so `map` takes a count")
    with contextlib.suppress(TypeError, IndexError):
        if not isinstance(requests, str | Mapping) and len(requests[:0]) == 0:
            return len(requests)
    raise MessageError(
        f"{about}: the requests must be an array or a list, not {type(requests).__name__}"
    )


def needs_converting(requests: object, request: DType) -> bool:
    layout = (request.base, request.shape)
    return type(requests) is not np.ndarray or (requests.dtype, requests.shape[1:]) != layout


@contextlib.contextmanager
def naming(first: int, end: int) -> Iterator[None]:
    """Adds the place of the requests that are being converted to any error."""
    try:
        yield
    except MessageError as error:
        where = (
            f"at index {first:,}" if end == first + 1 else f"from index {first:,} to {end - 1:,}"
        )
        raise MessageError(f"{error} ({where})") from None


def check_instances(about: str, given: Any, count: int, limit: int) -> Array:
    instances = np.asarray(given)
    fits = instances.shape == (count,) and (instances.dtype.kind in "iu" or not count)
    if not fits or (count and not 0 <= instances.min() <= instances.max() < limit):
        raise MessageError(f"{about}: `instances` must be {count} numbers below {limit}")
    return instances


def room_for_replies(about: str, reply: DType | None, out: Any, count: int) -> Any:
    """`out` if it fits. Without one, a new array, a list, or None if there are no replies."""
    if reply is None or not is_plain(reply):
        if out is not None:
            raise unfit_out(about, reply, out)
        return None if reply is None else [None] * count
    if out is None:
        return np.empty(count, reply)
    if not _can_hold(out, reply, count):
        raise unfit_replies(about, reply, count)
    return out


def unfit_replies(about: str, reply: DType, count: int) -> MessageError:
    return MessageError(f"{about}: `out` must be a writable array of {count:,} {describe(reply)}")


def are_out_of_step(requests: object, out: object) -> bool:
    """Whether they are arrays that share memory, other than element for element."""
    if not isinstance(requests, np.ndarray) or not isinstance(out, np.ndarray):
        return False
    if not np.may_share_memory(requests, out):
        return False
    starts = {(array.ctypes.data, array.strides[:1]) for array in (requests, out)}
    return len(starts) > 1 and np.shares_memory(requests, out)


def overlap(about: str) -> MessageError:
    return MessageError(f"{about}: `out` overlaps the requests, and is not in step with them")
