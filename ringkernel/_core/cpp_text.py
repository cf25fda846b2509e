"""Tells the code in C++ text from its comments and literals, and finds its macros."""

import re

# An apostrophe after a digit is part of a number. The look ahead only makes the search quicker.
_NOT_CODE = re.compile(
    r"""(?=[/R"'])(?:"""
    r"(?P<comment>//(?:\\\r?\n|[^\n])*|/\*.*?\*/)"
    r'|R"(\w*)\(.*?\)\2"|"(?:\\.|[^"\\\n])*"'
    r"|(?<![\da-fA-F])'(?:\\.|[^'\\\n])*')",
    re.DOTALL,
)
_MACRO = re.compile(r"#\s*define\s+(\w+)((?:\\\r?\n|.)*)")


def bare(text: str) -> str:
    """With blanks for its comments and literals, and all else where it was."""
    return _NOT_CODE.sub(lambda found: " " * len(found[0]), text)


def without_comments(text: str) -> str:
    """With blanks for its comments, and all else where it was."""
    return _NOT_CODE.sub(lambda found: " " * len(found[0]) if found["comment"] else found[0], text)


def macros_in(text: str) -> list[tuple[str, str]]:
    """The name of each #define, and all that follows the name."""
    return _MACRO.findall(text)
