"""Docstrings that take the descriptions of shared parameters from one place."""

import inspect
import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

_PARAMETERS = re.compile(r"\nParameters\n-+\n(.*?)(?=\n\n\S|\Z)", re.S)
_ENTRY = re.compile(r"^(\w.*)\n((?: .*\n|\n)+)", re.M)
_SECTION = re.compile(r"\n\w+\n---+\n|\Z")


def parameter_docs(source: object) -> dict[str, str]:
    """The description of each parameter in the docstring of `source`, or in `source` itself."""
    text = inspect.cleandoc(source if isinstance(source, str) else source.__doc__ or "")
    section = _PARAMETERS.search("\n" + text)
    entries = _ENTRY.findall(section[1] + "\n" if section else "")
    return {name: text for names, text in entries for name in names.split(", ")}


def documented_by[Function: Callable[..., Any]](*sources: object) -> Callable[[Function], Function]:
    """Describe the parameters that a function's docstring leaves out as `sources` do."""

    def complete(function: Function) -> Function:
        known: dict[str, str] = {}
        for source in (*reversed(sources), function):
            known |= parameter_docs(source)
        names = [name for name in inspect.signature(function).parameters if name in known]
        entries = [f"{', '.join(alike)}\n{text}" for text, alike in groupby(names, known.get)]
        rest = _PARAMETERS.sub("", inspect.getdoc(function) or "").replace("\n\n\n", "\n\n")
        at = next(_SECTION.finditer(rest)).start()
        section = "\n\nParameters\n----------\n" + "".join(entries)
        function.__doc__ = rest[:at].rstrip() + section + rest[at:]
        return function

    return complete
