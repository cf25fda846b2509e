"""Ops said as other ops. One that returns NotImplemented is lowered as if it were not here."""

from typing import Any

import torch

from ....._core.code import RefusalError
from ..values import Tensor
from .table import rewrite

aten = torch.ops.aten


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: list[Any]) -> list[Any]:
    return [
        part
        for each in indices
        for part in (each.nonzero().unbind(1) if _is_mask(each) else [each])
    ]


@rewrite("index")
def _index(tracer: Any, x: Tensor, indices: list[Any]) -> Any:
    return aten.index(x, _without_masks(indices)) if any(map(_is_mask, indices)) else NotImplemented


@rewrite("index_put")
def _index_put(tracer: Any, x: Tensor, indices: list[Any], values: Tensor, accumulate: bool) -> Any:
    """`x[mask] = value` has a fixed shape, if all that the mask picks get the same."""
    if not any(map(_is_mask, indices)):
        return NotImplemented
    (axis, mask), *others = [(n, each) for n, each in enumerate(indices) if each is not None]
    after = x.ndim - axis - mask.ndim
    if others or (values.ndim > after and values.shape[-after - 1] != 1):
        return aten.index_put(x, _without_masks(indices), values, accumulate)
    if values.ndim > after:
        lead = values.shape[: -after - 1][max(values.ndim - after - 1 - axis, 0) :]
        values = values.reshape(*lead, *[1] * mask.ndim, *values.shape[values.ndim - after :])
    values = values.to(x.dtype)
    mask = mask.bool().reshape((*mask.shape, *[1] * after))
    return torch.where(mask, x + values if accumulate else values, x)


@rewrite("masked_select")
def _masked_select(tracer: Any, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@rewrite("masked_scatter")
def _masked_scatter(tracer: Any, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if not source.numel():
        return x.clone()
    places = (mask.reshape(-1).cumsum(0) - 1).clamp_min(0).reshape(x.shape)
    return torch.where(mask, source.take(places), x)


@rewrite("where")
def _where(tracer: Any, condition: Tensor, other: Any = None) -> Any:
    return list(condition.nonzero(as_tuple=True)) if other is None else NotImplemented


@rewrite("one_hot")
def _one_hot(tracer: Any, index: Tensor, num_classes: int) -> Any:
    if num_classes < 0:
        tracer.note_read(index, "`one_hot` takes its length from the data. Give `num_classes`")
    return NotImplemented


@rewrite("tensor_split")
def _tensor_split(tracer: Any, x: Tensor, tensor_indices_or_sections: Any = None) -> Any:
    if tensor_indices_or_sections is not None:
        tracer.note_read(tensor_indices_or_sections)
    return NotImplemented


@rewrite("repeat_interleave")
def _repeat_interleave(tracer: Any, x: Tensor, output_size: int | None, given: Any) -> Any:
    if output_size is None or "self" in given:
        return NotImplemented
    tracer.note_check(x.sum() == output_size, "`output_size` is not the sum of the repeats")
    return torch.searchsorted(x.cumsum(0), torch.arange(output_size), right=True).to(x.dtype)


@rewrite("_pack_padded_sequence")
def _pack(tracer: Any, x: Tensor) -> Any:
    raise RefusalError(
        "`pack_padded_sequence` gives a shape that depends on the lengths. Run the padded"
        " sequence, and pick each row's last step with `gather`"
    )


@rewrite("_assert_async")
def _assert(tracer: Any, holds: Tensor, assert_msg: str = "the model's own check failed") -> None:
    tracer.note_check(holds.bool(), assert_msg)


@rewrite("_assert_tensor_metadata _assert_scalar sym_constrain_range sym_constrain_range_for_size")
def _about_the_export(tracer: Any, x: Any) -> None:
    """These hold the device and the types that a program was exported with."""


@rewrite("equal")
def _equal(tracer: Any, x: Tensor, other: Tensor) -> bool:
    return x.shape == other.shape and bool((x == other).all())


@rewrite("allclose")
def _allclose(
    tracer: Any, x: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool
) -> bool:
    return bool(torch.isclose(x, other, rtol, atol, equal_nan).all())


def _plus(x: Tensor, beta: float, product: Tensor, alpha: float) -> Tensor:
    if not (product.is_floating_point() or product.is_complex()):
        beta, alpha = int(beta), int(alpha)
    product = product if alpha == 1 else product * alpha
    return product.add(x, alpha=beta) if beta else product


@rewrite("addmm")
def _addmm(tracer: Any, x: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    return _plus(x, beta, mat1 @ mat2, alpha)


@rewrite("addmv")
def _addmv(tracer: Any, x: Tensor, mat: Tensor, vec: Tensor, beta: float, alpha: float) -> Tensor:
    return _plus(x, beta, mat @ vec, alpha)


@rewrite("baddbmm")
def _baddbmm(
    tracer: Any, x: Tensor, batch1: Tensor, batch2: Tensor, beta: float, alpha: float
) -> Tensor:
    return _plus(x, beta, batch1 @ batch2, alpha)


@rewrite("addbmm")
def _addbmm(
    tracer: Any, x: Tensor, batch1: Tensor, batch2: Tensor, beta: float, alpha: float
) -> Tensor:
    return _plus(x, beta, torch.einsum("bik,bkj->ij", batch1, batch2), alpha)


@rewrite("_weight_norm")
def _weight_norm(tracer: Any, v: Tensor, g: Tensor, dim: int) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


@rewrite("_cdist_forward")
def _distances(tracer: Any, x: Tensor, x2: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@rewrite("_pdist_forward")
def _pair_distances(tracer: Any, x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@rewrite("copy")
def _copy(tracer: Any, x: Tensor, src: Tensor) -> Tensor:
    return x.clone().copy_(src)


@rewrite("native_dropout")
def _dropout(tracer: Any, x: Tensor, p: float, train: bool | None) -> Any:
    is_on = p and train is not False
    return NotImplemented if is_on else (x.clone(), torch.ones_like(x, dtype=torch.bool))


@rewrite("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine")
def _fake_quantize(tracer: Any, x: Tensor, scale: Any, zero_point: Any, given: Any) -> Tensor:
    scale, zero = (torch.as_tensor(each, dtype=torch.float32) for each in (scale, zero_point))
    along = (-1, *[1] * (x.ndim - 1 - given["axis"])) if "axis" in given else ()
    scale, zero = scale.reshape(along), zero.reshape(along)
    level = ((x * (1 / scale)).round() + zero).clamp(given["quant_min"], given["quant_max"])
    return (level - zero) * scale


@rewrite("channel_shuffle")
def _channel_shuffle(tracer: Any, x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2).clone()


@rewrite("pixel_shuffle")
def _pixel_shuffle(tracer: Any, x: Tensor, upscale_factor: int) -> Tensor:
    spread = x.unflatten(-3, (-1, upscale_factor, upscale_factor)).movedim((-4, -3), (-3, -1))
    return spread.contiguous().flatten(-2).flatten(-3, -2).clone()


@rewrite("pixel_unshuffle")
def _pixel_unshuffle(tracer: Any, x: Tensor, downscale_factor: int) -> Tensor:
    blocks = x.unflatten(-1, (-1, downscale_factor)).unflatten(-3, (-1, downscale_factor))
    return blocks.movedim((-3, -1), (-4, -3)).contiguous().flatten(-5, -3).clone()


@rewrite("rrelu")
def _rrelu(tracer: Any, x: Tensor, lower: float, upper: float, training: bool) -> Any:
    return NotImplemented if training else aten.leaky_relu(x, (lower + upper) / 2)


@rewrite("embedding_renorm")
def _renorm(
    tracer: Any, table: Tensor, indices: Tensor, max_norm: float, norm_type: float
) -> Tensor:
    rows = table[indices.reshape(-1)]
    lengths = torch.linalg.vector_norm(rows, norm_type, 1, keepdim=True)
    rows = torch.where(lengths > max_norm, rows * (max_norm / (lengths + 1e-7)), rows)
    return table.index_put([indices.reshape(-1)], rows)


def _normalized(x: Tensor, axes: list[int], given: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """By the batch's own statistics, which also move the running ones."""
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    count, along = x.numel() // mean.numel(), (-1, *[1] * (x.ndim - 2))
    for name, now in (("running_mean", mean), ("running_var", variance * count / (count - 1))):
        if given.get(name) is not None:
            given[name].lerp_(now.mean(0).reshape(-1), given["momentum"])
    scale = (variance + given["eps"]).rsqrt()
    y = (x - mean) * scale
    y = y if given["weight"] is None else y * given["weight"].reshape(along)
    y = y if given["bias"] is None else y + given["bias"].reshape(along)
    return y, mean.reshape(-1), scale.reshape(-1)


def _by_running_statistics(x: Tensor, given: dict[str, Any]) -> Any:
    names = ("weight", "bias", "running_mean", "running_var", "momentum", "eps")
    return aten._native_batch_norm_legit_no_training(x, *(given[name] for name in names))


@rewrite("native_batch_norm _native_batch_norm_legit")
def _native_batch_norm(tracer: Any, x: Tensor, given: dict[str, Any]) -> Any:
    if given["training"]:
        return _normalized(x, [0, *range(2, x.ndim)], given)
    return _by_running_statistics(x, given)


@rewrite("batch_norm")
def _batch_norm(tracer: Any, x: Tensor, given: dict[str, Any]) -> Tensor:
    return _native_batch_norm(tracer, x, given)[0]


@rewrite("instance_norm")
def _instance_norm(tracer: Any, x: Tensor, given: dict[str, Any]) -> Tensor:
    if given["use_input_stats"]:
        return _normalized(x, list(range(2, x.ndim)), given)[0]
    return _by_running_statistics(x, given)[0]


@rewrite("slice_scatter select_scatter diagonal_scatter as_strided_scatter")
def _scatter_in_view(tracer: Any, x: Tensor, given: dict[str, Any]) -> Tensor:
    source, *place = list(given.values())[1:]
    views = {"step": "slice", "index": "select", "dim1": "diagonal", "stride": "as_strided"}
    view = next(getattr(aten, views[name]) for name in views if name in given)
    result = x.clone()
    view(result, *place).copy_(source)
    return result
