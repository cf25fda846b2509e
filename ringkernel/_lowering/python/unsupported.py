"""What Python has and a body cannot, as Python spells it, and what to write in its place."""

import ast

from ..._core.code import RefusalError
from ..._core.paths import page

_INSTEAD: dict[str, dict[type, str]] = {
    "fill an np.zeros array in a loop": {
        ast.ListComp: "a list comprehension",
        ast.GeneratorExp: "a generator expression",
    },
    "use a tuple or an array": {
        **dict.fromkeys((ast.Dict, ast.DictComp), "a dict"),
        **dict.fromkeys((ast.Set, ast.SetComp), "a set"),
    },
    "compare with == or !=": {
        ast.In: "`in`",
        ast.NotIn: "`not in`",
        ast.Is: "`is`",
        ast.IsNot: "`is not`",
    },
    "loop over the elements": {ast.Slice: "a slice", ast.MatMult: "`@`"},
    "define a helper outside the function": {ast.Lambda: "`lambda`", ast.FunctionDef: "`def`"},
    "call ctx.fail(code), and return": {
        ast.Raise: "`raise`",
        ast.Assert: "`assert`",
        ast.Try: "`try`",
        ast.TryStar: "`try`",
    },
    "keep what changes in `state`": {ast.Global: "`global`", ast.Nonlocal: "`nonlocal`"},
    "import outside the function": dict.fromkeys((ast.Import, ast.ImportFrom), "`import`"),
    "call emit.NAME(value)": {ast.Yield: "`yield`", ast.YieldFrom: "`yield from`"},
    "assign on a line of its own": {ast.NamedExpr: "`:=`"},
    "give print() the parts one by one": {ast.JoinedStr: "an f-string"},
    "use `if` and `elif`": {ast.Match: "`match`"},
    "write the values one by one": {ast.Starred: "unpacking with `*`"},
    "leave it out": {ast.Delete: "`del`", ast.With: "`with`", ast.ClassDef: "`class`"},
}


def unsupported(node: ast.AST) -> RefusalError:
    for advice, spellings in _INSTEAD.items():
        if spelled := spellings.get(type(node)):
            return RefusalError(f"{spelled} is not supported; {advice}")
    return RefusalError(f"this is not supported; {page('python-handlers')} lists what is")
