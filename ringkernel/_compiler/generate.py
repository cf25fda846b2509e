"""Fills cuda_src/actor.cu.in for one actor, and puts the user's code after it."""

import json
from dataclasses import dataclass
from pathlib import Path

from .._core.code import Code
from .._core.cpp_names import is_cpp_name
from .._core.paths import template
from .._core.types import DType, cpp_type, fields_of, tensor_of, tensors_in, vector_of, vectors_in
from .._core.uses import Uses
from .._definitions.definition import Definition
from .._definitions.job import Job
from .batch_handlers import RUNNERS, SPREAD
from .checks import add_checks
from .plan import Plan

ENTRY = "ringkernel_serve"


@dataclass(frozen=True)
class Unit:
    """A translation unit."""

    text: str
    include_dirs: tuple[Path, ...]
    options: tuple[str, ...]
    # The user's code in it, by the file name that the compiler reports.
    pieces: dict[str, Code]
    check_locations: tuple[str, ...] = ()  # Where each of its checks is.


def _marked(label: str, code: Code) -> str:
    return f"#line 1 {json.dumps(label, ensure_ascii=False)}\n{code.text}\n"


def unit_of(code: Code, header: str) -> Unit:
    """For code that is not part of an actor."""
    label, folders = str(code.path or "source"), (code.path.parent,) if code.path else ()
    return Unit(f'#include "{header}"\n{_marked(label, code)}', folders, (), {label: code})


class _Types:
    """Names dtypes in C++, and gathers the definitions of their records."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._records: dict[tuple[tuple[str, str], ...], str] = {}

    def name(self, dtype: DType | None) -> str:
        if dtype is None:
            return "::rk::None"
        if vector := vector_of(dtype):
            return f"::rk::Vector<{self.name(vector.dtype)}, {vector.max_length}>"
        if tensor := tensor_of(dtype):
            element = "const " * tensor.readonly + self.name(tensor.dtype)
            return f"::rk::Tensor<{element}, {tensor.ndim}>"
        if dtype.shape:
            extents = "".join(f"[{length}]" for length in dtype.shape)
            return f"::rk::Is<{self.name(dtype.base)}{extents}>"
        if dtype.names:
            return self._record(dtype)
        return cpp_type(dtype)

    def payload(self, dtype: DType | None) -> str:
        if dtype is None:
            return "::rk::Payload<::rk::None, 0>"
        vectors = "".join(
            f", ::rk::VectorAt<{offset}, {vector.dtype.itemsize}, {vector.max_length}>"
            for offset, vector in vectors_in(dtype)
        )
        return f"::rk::Payload<{self.name(dtype)}, {dtype.itemsize}{vectors}>"

    def _record(self, dtype: DType) -> str:
        # The attributes of a compiled object can have any name, and no code uses it.
        fields = [
            (name if is_cpp_name(name) else f"rk_field_{number}", field, at)
            for number, (name, field, at) in enumerate(fields_of(dtype))
        ]
        members = tuple((self.name(field), name) for name, field, _ in fields)
        if members not in self._records:
            record = self._records[members] = f"rk_record_{len(self._records)}"
            self.definitions += [
                f"struct {record} {{",
                *(f"  {member_type} {name};" for member_type, name in members),
                "};",
                f"RK_ASSERT_SIZE({record}, {dtype.itemsize});",
                *(f"RK_ASSERT_OFFSET({record}, {n}, {at});" for n, _, at in fields),
            ]
        return self._records[members]


def _may_return(name: str, plan: Plan) -> bool:
    """Whether some warps might reach the end of a body while others wait at a barrier in it."""
    handler, uses = plan.handlers[name], plan.usage.by_handler
    # A job's phases and a batch's messages end at barriers of their own.
    is_a_body = name in uses and not isinstance(handler, Job)
    return is_a_body and handler.scope != "thread" and Uses.BARRIER in uses[name]


def _declare_handler(n: int, name: str, plan: Plan, types: _Types) -> list[str]:
    definition = plan.definition
    handler = plan.handlers[name]
    tensors = [*tensors_in(handler._request).values(), *tensors_in(definition.state).values()]
    writes = handler._writes_arrays() or any(not tensor.readonly for tensor in tensors)
    facts = _may_return(name, plan), writes or bool(tensors), writes
    budget = sum(
        handler.sends.get(outlet, 0) << 8 * k for k, outlet in enumerate(dict(definition.sends))
    )
    flags = ", ".join([*(str(int(fact)) for fact in facts), f"{budget}ull"])
    lines = [
        f"using rk_request_{n} = {types.payload(handler._request)};",
        f"using rk_reply_{n} = {types.payload(handler._reply)};",
        f"RK_HANDLER({n}, k{handler.scope.title()}, {flags})",
    ]
    if name in RUNNERS:
        members = ", ".join(
            f"rk_handler_{tag}" if plan.runners.get(other) == name else "rk::NoBatch"
            for tag, other in enumerate(plan.own_handlers)
        )
        return [*lines, f"RK_BATCH({n}, {int(name == SPREAD)}, {members})"]
    if not isinstance(handler, Job):
        return lines
    lines.append(f"using rk_totals_{n} = {types.name(handler._totals_type())};")
    phases, totals = [name for name, _ in handler._phases], [name for name, _ in handler._totals()]
    described = []
    for p, (_, phase) in enumerate(handler._phases):
        back = phases.index(phase._repeat_from) if phase._repeat_from else p
        reductions = "".join(
            f", rk::Total<{totals.index(total)}, rk::{operation}_t, &rk_totals_{n}::{total}>"
            for total, operation, _ in phase._reduces
        )
        lines.append(f"RK_PHASE({n}, {p})")
        described.append(f"rk::Phase<{p}, rk_phase_{n}_{p}, rk_until_{n}_{p}, {back}{reductions}>")
    at, size = plan.jobs[name]
    return [*lines, f"RK_JOB({n}, {at}, {size}, {', '.join(described)})"]


def _undefines(definition: Definition) -> str:
    """A field may share its name with a macro of some header, and it stays a field."""
    return "\n".join(f"#undef {name}" for name in sorted(definition.cpp_names()))


def _filled_template(plan: Plan) -> str:
    definition, types = plan.definition, _Types()
    prints = Uses.PRINTF in plan.usage.in_all
    headers = {
        "<cuda_fp16.h>": "f2" in definition.parts() or Uses.HALF in plan.usage.in_all,
        '"ringkernel/handler/console.cuh"': prints,
        '"ringkernel/handler/checked.cuh"': plan.checked,
        '"ringkernel/handler/numpy_scalars.cuh"': Uses.NUMPY_SCALARS in plan.usage.in_all,
    }
    values = {
        "includes": "\n".join(
            f"#include {header}" for header, is_used in headers.items() if is_used
        ),
        "console_at": plan.offsets["console"],
        "prints": int(prints),
        "checked": int(plan.checked),
        "undefines": _undefines(definition),
        "state": types.name(definition.state),
        "shared": types.name(definition.shared),
        "local": types.name(definition.local),
        "emit_types": "\n".join(f"using {n} = {types.name(t)};" for n, t in definition.emits),
        "emit_methods": "\n".join(
            f"  RK_EMIT({name}, {tag}, {types.payload(dtype)})"
            for tag, (name, dtype) in enumerate(definition.emits)
        ),
        "send_types": "\n".join(f"using {n} = {types.name(t)};" for n, t in definition.sends),
        "send_methods": "\n".join(
            f"  RK_SEND({name}, {outlet}, {types.payload(dtype)})"
            for outlet, (name, dtype) in enumerate(definition.sends)
        ),
        "most_sends": max(sum(h.sends.values()) for h in plan.own_handlers.values())
        or int(bool(definition.sends)),
        "send_bytes": plan.send_bytes,
        "instances": plan.instances,
        "has_clock": int(plan.clock),
        "handlers": "\n".join(
            line
            for n, name in enumerate(plan.handlers)
            for line in _declare_handler(n, name, plan, types)
        ),
        "handler_list": ", ".join(f"rk_handler_{n}" for n in range(len(plan.handlers))),
        "threads": plan.threads,
        "blocks": plan.blocks,
        "launches_each_phase": int(plan.sync == "launches"),
        "inline_request_bytes": plan.inline_request_bytes,
        "inline_reply_bytes": plan.inline_reply_bytes,
        "has_reply_buffers": int(plan.has_reply_buffers),
        "has_emits": int(bool(definition.emits or definition.sends)),
        "scratch_at": plan.scratch_at,
        **{f"has_{hook}": int(body is not None) for hook, body in definition.hooks().items()},
    }
    return template("actor.cu.in").substitute(values, records="\n".join(types.definitions))


def generate(plan: Plan) -> Unit:
    definition, lines = plan.definition, [_filled_template(plan)]
    pieces: dict[str, Code] = {}
    locations = list(plan.earlier_checks)
    tensors = {
        name
        for part in definition.parts()
        for name, field, _ in fields_of(part)
        if tensor_of(field)
    }

    def add(label: str, code: Code) -> None:
        label = str(code.path or label)
        pieces[label] = code
        text = add_checks(label, code, tensors, locations) if plan.checked else code.text
        lines.append(_marked(label, Code(text)))

    def add_function(signature: str, label: str, code: Code | None, start: str = "") -> None:
        lines.append(f"RK_DEVICE void {signature} {{ {start}{{")
        if code:
            add(label, code)
        lines.append("} }")

    lines += [f"#undef {name}\n#define {name} {value}" for name, value in definition.defines]
    for index, code in enumerate(definition.preamble, 1):
        add("preamble" if len(definition.preamble) == 1 else f"preamble {index}", code)
    lines.append(_undefines(definition))
    for n, (name, handler) in enumerate(definition.handlers):
        # With a fence it may order its threads in ways that the search for races cannot follow.
        has_team = handler.scope != "thread" and Uses.FENCE not in plan.usage.by_handler[name]
        start = f"RK_FIND_RACES({int(handler.scope == 'grid')}) " * (plan.checked and has_team)
        if not isinstance(handler, Job):
            signature = f"rk_body_{n}(RK_PARAMETERS({n}), const rk_send& send)"
            add_function(signature, f"handler '{name}'", handler._body, start)
            continue
        for p, (stage, phase) in enumerate(handler._phases):
            label = f"job '{name}', phase '{stage}'"
            add_function(f"rk_phase_{n}_{p}(RK_PHASE_PARAMETERS({n}))", label, phase._body, start)
            lines.append(f"RK_DEVICE bool rk_until_{n}_{p}(RK_UNTIL_PARAMETERS({n})) {{ return (")
            add(f"{label}, until", phase._until or Code("true"))
            lines.append("); }")
    for hook, body in definition.hooks().items():
        add_function(f"rk_{hook}(RK_SURROUNDINGS, const rk_team& ctx)", hook, body)

    return Unit(
        "\n".join(lines) + "\n", definition.folders(), definition.options, pieces, tuple(locations)
    )
