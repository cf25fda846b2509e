"""Stencil: an actor that steps a 2-D or 3-D field. The device's side is in cuda_src/stencil."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._core.code import Code, Source, read_code, several
from .._core.convert import to_array
from .._core.cpp_text import bare, macros_in
from .._core.errors import MessageError
from .._core.paths import CUDA_SRC
from .._core.types import UNIT, DType, Tensor, cpp_type, fields_of, round_up, scalar_type, to_shape
from .actor import LibraryActor, state_type
from .definition import Definition, Target
from .handler import Handler
from .saved import code_of, refuse_own_files

MAX_RADIUS = 4
EDGES = ("fixed", "periodic", "reflecting")

_FOLDER = CUDA_SRC / "stencil"
_NEIGHBOUR = re.compile(r"(?<![\w.])u\b\s*(\([^()]*\))?")
_THREADS = 512
_MAX_TILED_CELLS = 1 << 20
_MAX_TILE_BYTES = 16 << 10  # A block keeps two.
_MAX_RUN = 16
_TILE_DEEP = 2
# In the time that one strip adds to a step: a step's barrier, and an exchange of halos.
_STEP_COST, _EXCHANGE_COST = 150, 3500


class Tiling(NamedTuple):
    """`run` is the steps between two exchanges of halos. With 1, the field is not tiled."""

    run: int = 1
    tile_z: int = 1
    tile_x: int = 1
    halo_z: int = 0
    halo_x: int = 0


@dataclass(frozen=True, init=False, repr=False)
class Stencil(LibraryActor):
    """An actor that replaces every cell of a field with the CUDA C++ expression `update`.

    In it, `u(dy, dx)` or `u(dz, dy, dx)` is the cell at those literal offsets, `previous` is this
    cell one step earlier, `x`, `y` and `z` are its coordinates, and `step` counts the steps so far.
    `edges` is one kind for all axes or one for each. `state` adds fields for the expression to
    read. The handlers are "step", "inject", "probe", "read" and "write".
    """

    shape: tuple[int, ...]
    dtype: DType
    edges: tuple[str, ...]
    radius: int
    _edge_bits: int
    _update: Code
    _fields: tuple[tuple[str, DType], ...]  # What `state` adds.
    _helpers: tuple[Code, ...]  # The `preamble`.
    _KIND: ClassVar[str] = "stencil"

    def __init__(
        self,
        update: str,
        *,
        shape: Sequence[int],
        dtype: Any = "f4",
        edges: str | Sequence[str] = "fixed",
        edge_value: float = 0.0,
        state: Any = None,
        preamble: Source | Sequence[Source] | None = None,
    ) -> None:
        shape, dtype = to_shape(shape, "a stencil's shape"), scalar_type(dtype, "a stencil")
        if len(shape) not in (2, 3):
            raise MessageError(f"a stencil's field has 2 or 3 axes, not {len(shape)}")
        if dtype not in ("f4", "f8"):
            raise MessageError(f"a stencil's cells are float32 or float64, not {dtype}")
        edges = (edges,) * len(shape) if isinstance(edges, str) else tuple(edges)
        if len(edges) != len(shape) or not all(edge in EDGES for edge in edges):
            raise ValueError(f"edges must be one of {EDGES}, or one for each axis, not {edges}")
        bits = int.from_bytes(to_array(dtype, edge_value, "edge_value").tobytes(), "little")
        radius = _radius(update, len(shape))
        helpers = tuple(read_code(part, "a preamble") for part in several(preamble))
        for code in helpers:
            for name, macro in macros_in(bare(code.text)):
                radius = max(radius, _radius(name + macro, len(shape)))
        vars(self).update(shape=shape, dtype=dtype, edges=edges, radius=radius, _edge_bits=bits)
        vars(self).update(
            _update=read_code(update, "update"),
            _fields=_fields_of(state_type(state)),
            _helpers=helpers,
        )
        self._build()

    def _build(self) -> None:
        shape, dtype = self.shape, self.dtype
        levels = ("levels", dtype, (4 if self._may_be_tiled() else 2, *shape))
        update = replace(self._update, text=f"RK_UPDATE({self._update.text}\n)")
        preamble: list[Any] = [_FOLDER / "field.cuh", *self._helpers, update]
        at = ("i4", len(shape))
        super().__init__(
            {
                "step": Handler(_FOLDER / "step.cu", request="u8", reply="u8", scope="grid"),
                "inject": Handler(_FOLDER / "inject.cu", request=[("at", at), ("value", dtype)]),
                "probe": Handler(_FOLDER / "probe.cu", request=at, reply=dtype),
                "read": Handler(
                    _FOLDER / "read.cu", request=Tensor(dtype, len(shape)), scope="grid"
                ),
                "write": Handler(
                    _FOLDER / "write.cu",
                    request=Tensor(dtype, len(shape), readonly=True),
                    scope="grid",
                ),
            },
            state=[levels, ("now", "i4"), ("steps", "u8"), *self._fields],
            preamble=preamble,
        )

    def _upgrade(self, attributes: dict[str, Any], stored: Definition) -> dict[str, Any]:
        _, *helpers, update = stored.preamble
        text = update.text.removeprefix("RK_UPDATE(").removesuffix("\n)")
        return attributes | {
            "_update": replace(update, text=text),
            "_fields": _fields_of(stored.state)[3:],
            "_helpers": tuple(helpers),
        }

    def _to_file(self) -> dict[str, Any]:
        refuse_own_files(self._definition, [*self._helpers, self._update])
        edge = self._edge_bits.to_bytes(self.dtype.itemsize, "little")
        return {
            "update": self._update.text,
            "shape": self.shape,
            "dtype": self.dtype,
            "edges": self.edges,
            "edge_value": np.frombuffer(edge, self.dtype)[0],
            "state": list(self._fields),
            "preamble": [code.text for code in self._helpers],
        }

    @classmethod
    def _from_file(cls, data: dict[str, Any]) -> "Stencil":
        data["preamble"] = [code_of(text) for text in data["preamble"]]
        return cls(**data)

    def _may_be_tiled(self) -> bool:
        return len(self.shape) == 2 and math.prod(self.shape) <= _MAX_TILED_CELLS

    def _wide(self, instances: int) -> int:
        """Cells in a pack. Every row starts at a multiple of a pack, in every instance's state."""
        assert self.state
        cell = self.dtype.itemsize
        state_bytes = self.state.itemsize if instances > 1 else 0
        return math.gcd(UNIT, self.shape[-1] * cell, state_bytes) // cell

    def _tiling(self, threads: int, blocks: int, wide: int) -> Tiling:
        """The fastest way to give each block a tile, and each of its threads a strip."""
        if not self._may_be_tiled():
            return Tiling()
        rows, columns = self.shape
        limit = min(threads, _MAX_TILE_BYTES // (wide * _TILE_DEEP * self.dtype.itemsize))
        costs = {Tiling(): math.inf}
        for across in range(1, min(blocks, columns // wide) + 1):
            tile_z = round_up(math.ceil(rows / (blocks // across)), _TILE_DEEP)
            tile_x = round_up(math.ceil(columns / across), wide)
            for run in range(2, _MAX_RUN + 1):
                halo_z, halo_x = run * self.radius, round_up(run * self.radius, wide)
                strips = (tile_z + 2 * halo_z) // _TILE_DEEP * ((tile_x + 2 * halo_x) // wide)
                if strips <= limit:
                    tiling = Tiling(run, tile_z, tile_x, halo_z, halo_x)
                    costs[tiling] = strips + _STEP_COST + _EXCHANGE_COST / run
        return min(costs, key=lambda tiling: costs[tiling])

    def _specialise(self, target: Target) -> Definition:
        threads, blocks = target.threads or _THREADS, target.blocks or target.limits.grid_blocks
        wide = self._wide(target.instances)
        tiling = self._tiling(threads, blocks, wide)
        axes = list(zip(self.shape, self.edges, strict=True))
        if len(axes) == 2:
            axes.insert(1, (1, "periodic"))
        macros: dict[str, object] = {
            "CELL": cpp_type(self.dtype),
            "AXES": len(self.shape),
            "EDGE_BITS": f"{self._edge_bits}ull",
            "RADIUS": self.radius,
            "WIDE": wide,
            "DEEP": _TILE_DEEP if tiling.run > 1 or self.radius > 1 else 4,
            **tiling._asdict(),
        }
        for name, (length, edge) in zip("ZYX", axes, strict=True):
            macros |= {f"LENGTH_{name}": length, f"EDGE_{name}": f"k{edge.title()}"}
        macros = {f"RK_{name.upper()}": value for name, value in macros.items()}
        return replace(self._definition, threads=threads, blocks=blocks).with_defines(macros)

    def __repr__(self) -> str:
        return f"<Stencil of {self.dtype}{list(self.shape)}, radius {self.radius}>"


def _fields_of(state: DType | None) -> tuple[tuple[str, DType], ...]:
    return () if state is None else tuple((name, field) for name, field, _ in fields_of(state))


def _radius(update: str, axes: int) -> int:
    if not isinstance(update, str):
        raise TypeError(f"update must be a C++ expression as a str, not {type(update).__name__}")
    radius = 0
    for use in _NEIGHBOUR.finditer(bare(update)):
        offsets = "".join((use[1] or "()").split())[1:-1].split(",")
        if len(offsets) != axes or not all(re.fullmatch(r"[-+]?\d+", each) for each in offsets):
            example = ", ".join(["0"] * (axes - 1) + ["-1"])
            raise ValueError(f"u takes {axes} literal offsets, as in u({example}), not {use[0]!r}")
        radius = max(radius, *(abs(int(each)) for each in offsets))
    if radius > MAX_RADIUS:
        raise ValueError(f"a stencil reaches up to {MAX_RADIUS} cells along an axis, not {radius}")
    return radius
