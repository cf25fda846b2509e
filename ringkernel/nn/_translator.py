"""Follows a PyTorch module's graph, with an example for the shapes, and builds it in Values."""

import copy
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.fx

from .._core.code import RefusalError, require
from .._core.errors import CompileError, MessageError
from .._core.paths import page
from . import _graph
from ._graph import Input, Value, Weight, as_floats
from ._torch_layers import ARITHMETIC, FUNCTIONS, MODULES, POINTWISE, QUERIES, RECURRENT, VIEWS


@dataclass(eq=False)
class Storage:
    """What views of one tensor share. The input has no value until a layer sets its width."""

    value: Value | None
    only_last: bool = False  # Only its last row is still right.


@dataclass(frozen=True)
class Rows:
    """A tensor with a value's rows in order, or the last of them, whatever its shape."""

    storage: Storage
    is_last: bool = False


@dataclass(frozen=True)
class Stacked:
    """A recurrent module's final h: the last row of each layer."""

    layers: tuple[Storage, ...]


class Hidden:
    """Hidden state on its way in or out, which the kernel keeps by itself."""


def about(name: str, module: Any) -> str:
    return f"{name!r} ({type(module).__name__})" if name else type(module).__name__


def _path(target: str) -> str:
    """Less the module that _tracing.py puts around the user's."""
    return target.partition(".")[2]


class Translator:
    def __init__(self, traced: Any, keys: frozenset[str], x: Any, *, as_one_row: bool) -> None:
        """Without `as_one_row`, the first layer that is given the input sets its width."""
        self._traced, self._keys, self._x = traced, keys, x
        self._runner = torch.fx.Interpreter(traced, garbage_collect_values=False)
        self._real: dict[Any, Any] = self._runner.env
        # What each node stands for, unless that is its real value whatever the input is.
        self._symbols: dict[Any, Any] = {}
        self._input = Input((1, x.numel())) if as_one_row else None
        self.has_own_start = False  # Whether some recurrent layer is not given its state.
        self.has_more_results = self.returns_state = False

    def translate(self) -> tuple[Value, Any]:
        """The output, and the tensor that it is for `x`."""
        for node in self._traced.graph.nodes:
            try:
                if node.op == "output":
                    return self._output(node.args[0])
                self._follow(node)
            except (RefusalError, MessageError) as error:
                raise CompileError(f"{self._describe(node)} is not supported: {error}") from None
        raise AssertionError("a graph ends with its output")

    def _describe(self, node: Any) -> str:
        if node.op == "call_module":
            module = self._traced.get_submodule(node.target)
            return f"the layer {about(_path(node.target), module)}"
        if node.op == "output":
            return "the module's result"
        inside = _path([*node.meta.get("nn_module_stack", [""])][-1])
        return f"{_name(node)}(){f' in {inside!r}' * bool(inside)}"

    def _follow(self, node: Any) -> None:
        if node.op == "placeholder":
            is_first = not self._symbols
            self._real[node] = self._x.clone() if is_first else None
            self._symbols[node] = Rows(Storage(None)) if is_first else Hidden()
            return
        if node.op == "get_attr":
            self._real[node] = self._runner.run_node(node)
            self._symbols[node] = self._weight(node.target, self._real[node])
            return
        source = self._symbol(node.args[0]) if node.args else None
        if node.target in (operator.getitem, "detach") and isinstance(source, Hidden):
            self._real[node], self._symbols[node] = self._real[node.args[0]], source
            return
        module = self._traced.get_submodule(node.target) if node.op == "call_module" else None
        if type(module) in RECURRENT:
            self._symbols[node] = self._recurrent(node, module)
            return
        name = _name(node) if module is None else type(module).__name__
        inputs = [self._symbols[each] for each in node.all_input_nodes if each in self._symbols]
        is_layer = type(module) in MODULES or (module is None and _base(name) in FUNCTIONS)
        is_known = is_layer or _base(name) in ARITHMETIC or name in VIEWS or name in QUERIES
        require(is_known or not inputs, f"{page('networks')} lists the layers that are")
        require(
            not any(isinstance(each, Hidden) for each in inputs),
            "it uses hidden state, which can only be passed to a recurrent layer or returned",
        )
        require(not (name.endswith("_") and not inputs), "it changes a constant")
        self._run(node)
        if not inputs or name in QUERIES:
            require(
                not (name == "getattr" and inputs and torch.is_tensor(self._real[node])),
                "it gives a tensor",
            )
        elif node.target is operator.getitem and isinstance(source, tuple):
            self._symbols[node] = source[self._constant(node.args[1])]
        elif name in VIEWS:
            self._symbols[node] = self._view(node, module)
        else:
            self._symbols[node] = self._compute(node, name, module)

    def _run(self, node: Any, run: Callable[[], Any] | None = None) -> None:
        try:
            self._real[node] = run() if run else self._runner.run_node(node)
        except Exception as error:
            raise CompileError(f"{self._describe(node)} fails on the example: {error}") from error

    def _symbol(self, argument: Any) -> Any:
        return self._symbols.get(argument) if isinstance(argument, torch.fx.Node) else None

    def _constant(self, argument: Any) -> Any:
        return torch.fx.node.map_arg(argument, self._real.__getitem__)

    def _weight(self, key: str, tensor: Any) -> Weight | None:
        """One that is not in the state_dict has an empty key, and stays as it is."""
        if tensor is None:
            return None
        return Weight(as_floats(tensor, repr(key)), _path(key) if _path(key) in self._keys else "")

    def _operand(self, argument: Any) -> Any:
        """A Weight, or what the argument is if that is no tensor."""
        if isinstance(symbol := self._symbol(argument), Weight):
            return symbol
        require(symbol is None, "only its first argument can depend on the input")
        real = self._constant(argument)
        return self._weight("", real) if torch.is_tensor(real) else real

    def _value(self, argument: Any, *, along_last_axis: bool) -> tuple[Value, bool]:
        """Its value, and whether it is the last of several rows."""
        rows = self._symbol(argument)
        if isinstance(rows, Stacked) and len(rows.layers) == 1:
            rows = Rows(rows.layers[0], True)
        require(isinstance(rows, Rows), "it must be given rows that come from the input")
        storage, shape = rows.storage, self._real[argument].shape or (1,)
        if storage.value is None:
            if self._input is None:
                self._input = Input((self._x.numel() // shape[-1], shape[-1]))
            storage.value = self._input
        require(rows.is_last or not storage.only_last, "part of its input was changed in place")
        require(
            not along_last_axis or shape[-1] == storage.value.width,
            f"its rows are {shape[-1]} wide, and were reshaped from {storage.value.width}",
        )
        return storage.value, rows.is_last and self.rows > 1

    @property
    def rows(self) -> int:
        assert self._input
        return self._input._shape[0]

    def _view(self, node: Any, module: Any) -> Rows | Stacked | Weight:
        """Runs it on the elements' numbers, to see which it picks."""
        drops = vars(module) if module else node.kwargs
        require(not (drops.get("p") and drops.get("training")), "call eval() on the module")
        first = node.args[0] if node.args else None
        source, result = self._symbol(first), self._real[node]
        require(source and len(set(node.all_input_nodes) & self._symbols.keys()) == 1, _PICKS)
        real = self._real[first]
        require(torch.is_tensor(result) and result.dtype == real.dtype, "it changes the type")
        self._real[first] = numbers = torch.empty_like(real, dtype=torch.float64)
        numbers.copy_(torch.arange(real.numel()).reshape(real.shape))
        picked = self._runner.run_node(node).flatten().double()
        self._real[first] = real
        is_alias = result.untyped_storage().data_ptr() == real.untyped_storage().data_ptr()

        def picks(start: int, count: int) -> bool:
            return bool(torch.equal(picked, torch.arange(start, start + count).double()))

        if isinstance(source, Weight):
            require(picks(0, real.numel()) and result.shape[-1:] == real.shape[-1:], _PICKS)
            return source
        if isinstance(source, Stacked):
            width = real.numel() // len(source.layers)
            chosen = [layer for n, layer in enumerate(source.layers) if picks(n * width, width)]
            require(chosen or picks(0, real.numel()), "it must pick one layer of the hidden state")
            if not chosen:
                return source if is_alias else Stacked(tuple(map(copy.copy, source.layers)))
            return Rows(chosen[0] if is_alias else copy.copy(chosen[0]), True)
        is_last = source.is_last
        if not picks(0, real.numel()):
            width = self._value(first, along_last_axis=True)[0].width
            require(is_last := picks(real.numel() - width, width), _PICKS)
        return Rows(source.storage if is_alias else copy.copy(source.storage), is_last)

    def _compute(self, node: Any, name: str, module: Any) -> Rows:
        arguments, options = list(node.args), dict(node.kwargs)
        if not arguments and "input" in options:
            arguments.append(options.pop("input"))
        require(arguments and "out" not in options, "give its input first, and no `out`")
        if module is None and _base(name) in ARITHMETIC:
            value, is_last = self._arithmetic(node, ARITHMETIC[_base(name)], arguments, options)
        else:
            is_pointwise = _base(name).lower() in POINTWISE
            x, is_last = self._value(arguments[0], along_last_axis=not is_pointwise)
            shape = tuple(self._real[arguments[0]].shape)
            if module is not None:
                value = MODULES[type(module)](x, shape, module, self._weights_of(node, module))
            else:
                function = FUNCTIONS[_base(name)]
                rest = [self._operand(each) for each in arguments[1:]]
                named = {key: self._operand(each) for key, each in options.items()}
                try:
                    inspect.signature(function).bind(x, shape, *rest, **named)
                except TypeError as error:
                    raise RefusalError(f"with these arguments ({error})") from None
                value = function(x, shape, *rest, **named)
        target = self._symbol(arguments[0])
        if self._real[node] is not self._constant(arguments[0]):
            return Rows(Storage(value), is_last)
        require(
            isinstance(target, Rows), "it changes a weight, a constant or hidden state in place"
        )
        target.storage.value, target.storage.only_last = value, is_last
        return Rows(target.storage, is_last)

    def _arithmetic(
        self, node: Any, symbol: str, arguments: list[Any], options: dict[str, Any]
    ) -> tuple[Value, bool]:
        arguments += [options.pop("other")] if "other" in options else []
        require(len(arguments) == 2 and not options, "it can take two operands and no options")
        sides, lasts, result = [], set(), self._real[node]
        for argument in arguments:
            if not isinstance(self._symbol(argument), Rows | Stacked):
                sides.append(self._operand(argument))
                continue
            value, is_last = self._value(argument, along_last_axis=False)
            sides.append(value)
            lasts.add(is_last)
        require(lasts, "it works on weights alone: do that once, outside the module")
        require(len(lasts) == 1, "it combines the last row with all rows")
        value, is_last = _graph.combine(symbol, *sides), lasts.pop()
        # Row must meet row, and element element, whatever shapes the tensors have been given.
        shapes = [tuple(getattr(self._constant(each), "shape", ())) for each in arguments]
        counts = [torch.Size(shape).numel() for shape in shapes]
        is_plain = all(count in (1, result.numel()) for count in counts)
        is_by_rows = all(
            shape[-1:] in ((), (1,)) or side.width > 1
            for side, shape in zip(value._inputs, shapes, strict=True)
        )
        require(
            result.numel() == value.width * (1 if is_last else self.rows)
            and (is_plain or (is_by_rows and result.shape[-1] == value.width)),
            f"it broadcasts {list(shapes[0])} with {list(shapes[1])} across rows",
        )
        return value, is_last

    def _weights_of(self, node: Any, module: Any) -> Callable[[str], Weight | None]:
        return lambda role: self._weight(f"{node.target}.{role}", getattr(module, role, None))

    def _recurrent(self, node: Any, module: Any) -> Any:
        given = inspect.signature(module.forward).bind(*node.args, **node.kwargs).arguments
        starts: list[Any] = []
        torch.fx.node.map_arg(given.get("hx"), starts.append)
        self.has_own_start |= not any(isinstance(self._symbol(each), Hidden) for each in starts)
        for start in starts:
            symbol, real = self._symbol(start), self._real[start]
            is_zero = symbol is None or (isinstance(symbol, Weight) and not symbol.key)
            parts = real if isinstance(real, tuple) else [real]
            require(
                real is None or (is_zero and not any(p.any() for p in parts)),
                "its initial state must be None, zeroes or an argument of forward()",
            )
        self._run(node, lambda: module(self._real[given["input"]]))
        x, is_last = self._value(given["input"], along_last_axis=True)
        require(not is_last, "it is given the last of several rows")
        shape = tuple(self._real[given["input"]].shape)
        layers = RECURRENT[type(module)](x, shape, module, self._weights_of(node, module))
        output = Rows(Storage(layers[-1]))
        if not isinstance(module, torch.nn.RNNBase):
            return (output, Hidden()) if isinstance(module, torch.nn.LSTMCell) else output
        final = Stacked(tuple(map(Storage, layers)))
        return output, (final, Hidden()) if isinstance(module, torch.nn.LSTM) else final

    def _output(self, result: Any) -> tuple[Value, Any]:
        first, *rest = result if isinstance(result, tuple | list) and result else [result]
        others: list[Any] = []
        torch.fx.node.map_arg(rest, lambda node: others.append(self._symbol(node)))
        if isinstance(symbol := self._symbol(first), tuple):  # A recurrent module's own result.
            self._symbols[first], self._real[first] = symbol[0], self._real[first][0]
        require(
            all(map(_is_hidden, others)) and isinstance(self._symbol(first), Rows | Stacked),
            "it must be one tensor, and after that only hidden state",
        )
        self.has_more_results = bool(others)
        self.returns_state = bool(others) or _is_hidden(symbol)
        return self._value(first, along_last_axis=False)[0], self._real[first]


_PICKS = "only a reshape, or a pick of the last row, is"


def _is_hidden(symbol: Any) -> bool:
    if isinstance(symbol, tuple):
        return all(map(_is_hidden, symbol))
    value = symbol.storage.value if isinstance(symbol, Rows) else None
    return isinstance(symbol, Hidden | Stacked) or bool(value and value._kind in ("lstm", "gru"))


def _name(node: Any) -> str:
    """A function of the user's own, which fx was told not to follow, is not taken for PyTorch's."""
    if isinstance(node.target, str):
        return node.target
    home = getattr(node.target, "__module__", None) or "torch"
    is_standard = home.partition(".")[0] in ("torch", "_operator", "builtins")
    return f"{'' if is_standard else f'{home}.'}{getattr(node.target, '__name__', node.target)}"


def _base(name: str) -> str:
    """Less what marks a function as working in place."""
    return name[1:] if name in ("iadd", "isub", "imul", "itruediv") else name.removesuffix("_")
