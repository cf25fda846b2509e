"""Says where a node is, with the user's line if the exporter left a stack trace."""

import re
from typing import Any

_PYTHON_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')  # The innermost is last.
_TORCHSCRIPT_FRAME = re.compile(r"^(\S.*\.py)\((\d+)\): ", re.MULTILINE)  # The innermost is first.
_FRAMEWORK = re.compile(r"-packages[/\\](torch|onnxscript)[/\\]|^<eval_with_key>")


def place_of(node: Any) -> str:
    op = f"{node.domain}.{node.op_type}" if node.domain not in ("", "ai.onnx") else node.op_type
    name = f"node {node.name!r}" if node.name else f"the node for {next(iter(node.output), '')!r}"
    line = _line_of(node)
    return f"{op} ({name}, {line})" if line else f"{op} ({name})"


def _line_of(node: Any) -> str:
    traces = [each.value for each in node.metadata_props if "stack_trace" in str(each.key)]
    for trace in map(str, (*traces, node.doc_string)):
        frames = _PYTHON_FRAME.findall(trace)[::-1] or _TORCHSCRIPT_FRAME.findall(trace)
        for file, line in frames:
            if not _FRAMEWORK.search(file):
                return f"{file}:{line}"
    return ""
