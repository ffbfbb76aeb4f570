"""A design formula, read by formulaic."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError

# A name in backticks, or a bare one that is not quoted text, a function or a keyword argument.
_NAME = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`|\b([^\W\d][\w.]*+)(?!\s*(?:\(|=(?!=)))""")


def _names(text: str) -> list[str]:
    return [quoted or bare for quoted, bare in _NAME.findall(text) if quoted or bare]


@dataclass(frozen=True)
class Formula:
    """The `terms` of a right-hand side, with its intercept."""

    terms: tuple[Any, ...]

    @classmethod
    def parse(cls, text: str) -> Formula:
        import formulaic

        try:
            parsed = formulaic.Formula(text)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise InputError(
                f"The formula {text!r} cannot be read: {str(error).splitlines()[0]} "
                "Put a name with spaces in backticks."
            ) from error
        if not isinstance(parsed, formulaic.SimpleFormula) or "1" not in map(str, parsed):
            raise InputError(
                f"The formula {text!r} must be a right-hand side with an intercept, such as "
                "'~ log_umis + lane'."
            )
        return cls(tuple(parsed))

    def variables(self, known: Container[str]) -> list[str]:
        """The columns that it uses: each plain name, and the `known` ones inside function calls.

        formulaic's own list omits those of ``scale(x)`` and its kin, and cuts names at a dot.
        """
        found = []
        for factor in (factor for term in self.terms for factor in term.factors):
            if factor.eval_method.name == "LOOKUP":
                found.append(factor.expr)
            else:
                found += [name for name in _names(factor.expr) if name in known]
        return sorted(set(found))

    def main_effects(self) -> list[str]:
        """The terms of a single factor, as in ``lane`` or ``C(lane)``."""
        return [term.factors[0].expr for term in self.terms if len(term.factors) == 1]

    def without(self, main_effect: str) -> Formula:
        exprs = [[factor.expr for factor in term.factors] for term in self.terms]
        return Formula(
            tuple(t for t, e in zip(self.terms, exprs, strict=True) if e != [main_effect])
        )

    def width(self, table: pd.DataFrame, levels: Mapping[str, int]) -> int:
        """About how many columns it gives, when the factors have these `levels`."""

        def size(expr: str) -> int:
            if expr.startswith("C("):
                return max(
                    (table[name].nunique() for name in _names(expr) if name in table), default=1
                )
            return levels.get(expr, 1)

        return sum(prod(size(factor.expr) for factor in term.factors) for term in self.terms) - 1

    def evaluate(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns beside the intercept. Missing values are left for the caller to name."""
        import formulaic

        try:
            with np.errstate(all="ignore"):
                built = formulaic.SimpleFormula(self.terms).get_model_matrix(
                    table, na_action="ignore"
                )
        except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
            raise InputError(
                f"The formula cannot be evaluated; its names must be `.obs` columns. {error}"
            ) from error
        return pd.DataFrame(built).drop(columns="Intercept")
