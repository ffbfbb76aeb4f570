"""Public functions whose shared arguments are declared and documented elsewhere."""

import inspect
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from typing import Any, Concatenate

from anndata import AnnData

from .._arguments import RESOURCES, Resources
from .._docs import documented_by
from .._engine.pair_test import PairTest
from .run import run_test

TESTS: dict[str, type[PairTest]] = {}
"""The tests that `register` has seen, by name. Importing `tl` fills it."""

_RESOURCES = list(inspect.signature(Resources).parameters.values())
_FOLLOWED = """
Parameters
----------
adata
    The AnnData that was analysed. Its cells and genes may have been reordered since, those that
    were not analysed dropped, and the counts moved to a layer or to ``.raw``.
key
    The `key_added` of the analysis to follow.
"""


def _published(
    function: Callable[..., None], parameters: list[Parameter], *docs: object
) -> Callable[..., None]:
    """`function` under a signature of `parameters` and the resources, all described."""
    signature = inspect.Signature([*parameters, *_RESOURCES], return_annotation=None)

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> None:
        try:
            given = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        given.apply_defaults()
        function(**given.arguments)

    public.__signature__, public.__module__ = signature, "sc_mxtest.tl"  # type: ignore[attr-defined]
    return documented_by(*docs, Resources)(public)


def public_function[**Given, Test: PairTest](
    kind: Callable[Given, Test], run: Callable[[AnnData, Test], None]
) -> Callable[Concatenate[AnnData, Given], None]:
    """The `tl` function of a `PairTest` class, whose fields are its arguments, for `run`."""
    name, bases = kind.name, kind.__mro__  # type: ignore[attr-defined]

    def function(adata: AnnData, **given: Any) -> None:
        run(adata, kind(**given))  # type: ignore[call-arg]

    function.__name__ = function.__qualname__ = name
    function.__doc__ = kind.__doc__
    parameters = {
        "adata": inspect.signature(function).parameters["adata"],
        **inspect.signature(kind).parameters,
    }
    parameters["key_added"] = parameters.pop("key_added").replace(default=name)
    shown = [each for name, each in parameters.items() if name not in RESOURCES and name[0] != "_"]
    return _published(function, shown, *bases)


def register[**Given](
    kind: Callable[Given, PairTest],
) -> Callable[Concatenate[AnnData, Given], None]:
    """Make a test known to the later steps and the command line, and return its `tl` function."""
    TESTS[kind.name] = kind  # type: ignore[attr-defined, assignment]
    return public_function(kind, run_test)


def follow_up[**Given](function: Callable[Given, None]) -> Callable[Given, None]:
    """Spell out the ``**resources`` of a step that follows an analysis."""
    *parameters, _ = inspect.signature(function).parameters.values()
    return _published(function, parameters, _FOLLOWED)
