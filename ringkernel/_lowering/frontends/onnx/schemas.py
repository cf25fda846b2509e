"""What the `onnx` package knows of each op: its attributes, and its definition by other ops."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ...._core.code import RefusalError, require
from ...._core.paths import page
from ...graph import Node
from .files import value_of
from .rules import RULES
from .values import Value

OLDEST_OPSET = 7
# Rules keep these opsets' meaning, so an attribute that a later one adds is refused, not ignored.
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5}

_BY_DATA = "the shape of its result depends on the data"
_UNSUPPORTED = f"this op is not supported. {page('model-ops')} lists those that are"
_RANDOM = "random numbers are not supported. Make them an input"
_MAPS = "maps and strings are not supported. Convert the model with a tensor of numbers as input"
_REASONS = {
    **dict.fromkeys(("CastMap", "CategoryMapper", "DictVectorizer"), _MAPS),
    **dict.fromkeys(("NonMaxSuppression", "Unique"), _BY_DATA),
    **dict.fromkeys(("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform"), _RANDOM),
    **dict.fromkeys(("RandomNormalLike", "RandomUniformLike"), _RANDOM),
}


def supported_ops() -> list[str]:
    """Those with a rule, and those that ONNX defines by other ops."""
    names = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
    return sorted({*RULES, *(name for name in names if _has_body(onnx.defs.get_schema(name)))})


def has_rule(domain: str, name: str) -> bool:
    """No name is in both domains."""
    return domain in NEWEST_OPSETS and name in RULES


def _has_body(schema: Any) -> bool:
    has_one = schema.has_function or schema.has_context_dependent_function
    return bool(has_one) and schema.name not in _REASONS


@functools.cache
def schema_of(domain: str, name: str, version: int | None) -> Any:
    """Of an op that can be lowered."""
    if version is None:
        raise RefusalError("the model imports no opset for it")
    if has_rule(domain, name):
        version = min(version, NEWEST_OPSETS[domain])
    try:
        schema = onnx.defs.get_schema(name, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        known = f"onnx {onnx.__version__} knows no such op in opset {version}"
        raise RefusalError(_UNSUPPORTED if domain else known) from None
    is_supported = has_rule(domain, name) or _has_body(schema)
    require(is_supported, _REASONS.get(name, _UNSUPPORTED))
    return schema


def defaults_of(schema: Any) -> dict[str, Any]:
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: default for name, default in defaults.items() if default.type}


def read_attributes(schema: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    declared = schema.attributes
    for name, attribute in given.items():
        require(name in declared, f"its attribute {name!r} is not supported")
        require(attribute.type == int(declared[name].type), f"its {name} has the wrong type")
    return {name: value_of(each) for name, each in {**defaults_of(schema), **given}.items()}


def check_inputs(schema: Any, inputs: Sequence[Value]) -> None:
    require(
        schema.min_input <= len(inputs) <= schema.max_input, f"it cannot have {len(inputs)} inputs"
    )
    for formal, value in zip(schema.inputs, inputs, strict=False):
        # Runtimes take more types than the standard lists, so only an index is held to its kind.
        if isinstance(value, Node) and all("int" in each for each in formal.types):
            require(value.dtype.kind in "iu", f"its {formal.name} cannot be {value.dtype.name}")


def body_of(schema: Any, version: int, node: Any, inputs: Sequence[Value]) -> Any:
    """The FunctionProto that defines an op, for this node."""
    by_context = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if by_context
        else schema.function_opset_versions
    )
    version = max((each for each in versions if each <= version), default=min(versions))
    if not by_context:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [_type_of(each).SerializeToString() for each in inputs]
    try:
        content = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    except RuntimeError as error:
        raise RefusalError(f"ONNX cannot expand it: {error}") from None
    body = onnx.FunctionProto.FromString(content)
    require(body.node, "it is not supported with these inputs and attributes")
    return body


def _type_of(value: Value) -> Any:
    if isinstance(value, Node):
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        return onnx.helper.make_tensor_type_proto(code, value.shape)
    return onnx.TypeProto()
