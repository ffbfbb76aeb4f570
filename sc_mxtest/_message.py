"""A message as data: the arguments that it names, apart from all its other text.

Errors, log lines and stored verdicts share one notation. An argument is written `` `name` `` or
``name='value'``. The user's own text is quoted, with ``!r`` or `listing`, and holds no argument.
"""

import ast
import re
from dataclasses import dataclass

# An apostrophe follows a letter, and a quote does not. One that was cut short runs to the end.
_QUOTED = r"""(?<![\w`])(?:'(?:[^'\\]|\\.)*+(?:'|$)|"(?:[^"\\]|\\.)*+(?:"|$))"""
_VALUE = rf"{_QUOTED}|\[(?:{_QUOTED}|, )*+\]|\d+(?:\.\d+)?\b"
_TOKEN = re.compile(rf"""({_QUOTED}|`(?:{_QUOTED}|[^`'"])*+`|(?<![\w./])\w+=(?:{_VALUE}))""")
_ARGUMENT = re.compile(rf"(?P<tick>`?)(?P<name>\w+)(?:=(?P<value>{_VALUE}))?(?P=tick)")


@dataclass(frozen=True)
class Argument:
    """An argument as a Python user reads it (`text`), and the `values` that go with it, if any."""

    text: str
    name: str
    values: tuple[object, ...]


def parts_of(message: str) -> list[str | Argument]:
    """`message` in pieces, whose texts joined give it back."""
    pieces = _TOKEN.split(message)
    return [_argument(piece) if i % 2 else piece for i, piece in enumerate(pieces) if piece]


def _argument(token: str) -> str | Argument:
    if not (found := _ARGUMENT.fullmatch(token)):
        return token
    try:
        value = ast.literal_eval(found["value"] or "[]")
    except SyntaxError, ValueError:
        return token
    return Argument(token, found["name"], tuple(value) if isinstance(value, list) else (value,))
