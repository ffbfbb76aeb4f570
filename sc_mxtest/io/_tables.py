"""Tables as people save them: any usual separator, a title, stray spaces and empty rows."""

import csv
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError, listing, shortened
from .._screen.vocabulary import MISSING, key_of
from ._paths import AnyPath, existing, open_text, reading

type TableSource = AnyPath | pd.DataFrame

HEADER_WITHIN = 50
# A spreadsheet ends at 16,384 columns.
MOST_COLUMNS = 20_000
SEPARATORS = ",\t;|"
_LONGEST_VALUE = 100_000  # What the csv module takes. A list of cells may be longer.
# Zero-width characters come along with names that are pasted from a web page.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
_FORMULA = r"\s*[=+@-]|[\t\r]"
_GUARD = re.compile(f"^'(?={_FORMULA})")
_DATE = r"\d\d?-(?:feb|mar|sep|oct|dec)|(?:mar|sep)-\d\d|\d{4}-\d\d-\d\d(?: 00:00:00)?"


@dataclass(frozen=True)
class Layout:
    """A kind of table: for each column, the headers that it goes by, the preferred one first.

    A text file with no header has the columns `unheaded`, if its second one holds lists.
    """

    kind: str
    required: Mapping[str, tuple[str, ...]]
    optional: Mapping[str, tuple[str, ...]]
    may_be_empty: bool = False
    unheaded: tuple[str, ...] = ()

    def locate(self, header: Iterable[object]) -> dict[str, list[int]] | None:
        """Where each column stands in `header`; None if it lacks a required one."""
        keys = [key_of(cell) for cell in header]
        found = {}
        for column, spellings in {**self.optional, **self.required}.items():
            if used := next((key for key in map(key_of, spellings) if key in keys), None):
                found[column] = [position for position, key in enumerate(keys) if key == used]
        return found if found.keys() >= self.required.keys() else None


@dataclass(frozen=True)
class Table:
    """Stripped text under a layout's column names, indexed by the row's number in `origin`."""

    rows: pd.DataFrame
    origin: str

    def text(self, column: str) -> pd.Series:
        """A column, all empty if the table lacks it."""
        if column in self.rows:
            return self.rows[column]
        return pd.Series("", index=self.rows.index, dtype=object)

    def names(self, column: str) -> pd.Series:
        """A column in which every row must name something."""
        names = self.rows[column]
        self.refuse(names == "", column, "is empty. Fill it in, or delete the row")
        dates = [name for name in names.unique() if re.fullmatch(_DATE, name, re.IGNORECASE)]
        self.refuse(
            names.isin(dates),
            column,
            "is a date, as spreadsheets make of genes such as MARCH8. Restore the name",
        )
        return names

    def positions(self, column: str) -> pd.Series:
        """A column of genome positions, NaN where missing."""
        text = self.text(column)
        # Positions are whole, so a mark before three digits can only group thousands.
        digits = text.str.replace(r"[.,]00?$|[.,'\s](?=\d{3}(?!\d))", "", regex=True)
        # IGVF writes -9 where a guide has no place, and others write -1.
        missing = text.str.lower().isin(MISSING) | text.str.fullmatch(r"-[19](?:[.,]0+)?")
        whole = digits.str.fullmatch(r"[0-9]+").astype(bool)
        # R writes 1e+05 only where that is exact; a spreadsheet's 1.32E+08 has lost digits.
        exact = text.str.fullmatch(r"[0-9](?:\.[0-9]+)?e\+[0-9]+|[0-9]\.[0-9]{8,}E\+0[0-8]")
        digits, whole = digits.mask(exact.astype(bool), text), whole | exact.astype(bool)
        self.refuse(~(missing | whole), column, "is not a position. Write all its digits")
        return digits.where(whole).astype(float)

    def flags(self, column: str, default: bool) -> pd.Series:
        """A column of true and false."""
        text = self.text(column).str.lower()
        true = text.isin(("true", "t", "yes", "y", "1", "1.0"))
        false = text.isin(("false", "f", "no", "n", "0", "0.0"))
        self.refuse(~(true | false | text.isin(MISSING)), column, "is neither TRUE nor FALSE")
        return ~false if default else true

    def where(self, keep: pd.Series) -> Table:
        """The rows that `keep` marks."""
        return Table(self.rows[keep], self.origin)

    def refuse(self, bad: pd.Series, column: str, complaint: str) -> None:
        """Raise, naming the first of the rows that `bad` marks."""
        if bad.any():
            row = bad.idxmax()
            value = self.rows.loc[row, column]
            others = f" {bad.sum() - 1:,} more rows have this fault." if bad.sum() > 1 else ""
            subject = f"{column} {shortened(value)!r}" if value else column
            raise InputError(f"{self.origin}, row {row}: the {subject} {complaint}.{others}")


def read_table(source: TableSource, layout: Layout) -> Table:
    """Read a DataFrame, a text file or a workbook that has the columns of `layout`."""
    if isinstance(source, pd.DataFrame):
        origin = f"The {layout.kind}"
        check_width(source.shape[1], MOST_COLUMNS, origin)
        if source.index.name is not None and source.index.name not in source.columns:
            source = source.reset_index()
        header, cells = list(source.columns), source.set_axis(range(1, len(source) + 1))
    elif not isinstance(source, str | PathLike):
        raise InputError(
            f"The {layout.kind} must be a file, or a DataFrame with the columns "
            f"{' and '.join(layout.required)}, not a {type(source).__name__}."
        )
    else:
        path = existing(source)
        origin = str(path)
        with reading(path, f"a {layout.kind}"):
            is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
            grid = _sheet(path, layout) if is_workbook else _delimited(path, layout)
        header, cells = list(grid.iloc[0]), grid.iloc[1:]
    return _tidy(header, cells, layout, origin)


def read_all_columns(path: Path, layout: Layout) -> pd.DataFrame:
    """A text file's table whole: the columns of `layout` as text, and the others as they are."""
    with reading(path, f"a {layout.kind}"):
        grid = _delimited(path, layout)
    header, rows = list(stripped(grid.iloc[0])), grid.iloc[1:]
    named = _tidy(header, rows, layout, str(path)).rows
    taken = set(chain.from_iterable((layout.locate(header) or {}).values()))
    others = {
        name: _numbers_or_text(rows.iloc[:, place].loc[named.index])
        for place, name in enumerate(header)
        if name and place not in taken
    }
    return named.assign(**others)


def _numbers_or_text(cells: pd.Series) -> pd.Series:
    text = stripped(cells)
    try:
        return pd.to_numeric(text.mask(text.isin(("", "NA"))))
    except ValueError:
        return text


def check_width(n_columns: int, most: int, origin: object) -> None:
    """Refuse a table with more than `most` columns."""
    if n_columns > most:
        raise InputError(
            f"{origin} has {n_columns:,} columns, and the limit is {most:,}. Check that it is the "
            "right table. Counts that are as wide belong in an .h5ad or a Matrix Market file."
        )


def fields(line: str, separator: str) -> list[str]:
    """The values in one line, without the empty ones at its end."""
    line = line.rstrip(f"{separator} \n")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def write_csv(
    table: pd.DataFrame, path: Path, verbatim: Container[str] = (), **layout: str
) -> None:
    """Write `table`, with an apostrophe before any text that a spreadsheet would compute.

    The columns `verbatim` hold no text of the user's, and `layout` is for `to_csv`.
    """
    guarded = {
        name: values.astype("category").map(_as_text, na_action="ignore")
        for name, values in table.select_dtypes(exclude=["number", "bool"]).items()
        if name not in verbatim
    }
    table = table.assign(**guarded)
    if layout or len(guarded) < table.shape[1]:
        table.to_csv(path, index=False, encoding="utf-8", **layout)
        return
    import pyarrow.csv  # Guide calls run to millions of rows, which this writes far faster.

    with path.open("wb") as file:
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), file)


def _as_text(value: object) -> str:
    return f"'{value}" if re.match(_FORMULA, str(value)) else str(value)


def _tidy(header: list[str], cells: pd.DataFrame, layout: Layout, origin: str) -> Table:
    columns, repeats_header = {}, pd.Series(True, index=cells.index)
    if (located := layout.locate(header)) is None:
        raise _no_header(origin, layout, header)
    for column, (first, *others) in located.items():
        columns[column] = stripped(cells.iloc[:, first])
        if any(not stripped(cells.iloc[:, other]).equals(columns[column]) for other in others):
            raise InputError(f"{origin} has several columns {header[first]!r}. Keep one.")
        repeats_header &= columns[column] == str(header[first]).strip()
    rows = pd.DataFrame(columns)
    rows = rows[(rows != "").any(axis=1) & ~repeats_header]
    if rows.empty and not layout.may_be_empty:
        raise InputError(f"{origin} has no rows below its header.")
    return Table(rows, origin)


def _delimited(path: Path, layout: Layout) -> pd.DataFrame:
    with open_text(path) as text:
        lines = list(islice(text, HEADER_WITHIN))
        separator, skipped, header = _find_header(lines, path, layout)
        rows = chain(header, lines[skipped:], text)
        body = StringIO("\n".join(row.rstrip(f"{separator} \n") for row in rows))
    width = len(fields(body.readline(), separator))
    body.seek(0)
    grid = pd.read_csv(
        body, sep=separator, names=range(width + 1), dtype=object, na_filter=False,
        skip_blank_lines=False, skipinitialspace=True,
    )  # fmt: skip
    grid.index += skipped + 1 - len(header)
    if (spills := stripped(grid.pop(width)) != "").any():
        raise InputError(
            f"{path}, row {spills.idxmax()}: there are more fields than in the header. Put quotes "
            f"around a value that holds {separator!r}."
        )
    return grid


def _find_header(lines: list[str], path: Path, layout: Layout) -> tuple[str, int, list[str]]:
    """The separator, the number of lines above the table, and its header if the file has none."""
    seen: list[str] = []
    for (skipped, line), separator in product(enumerate(lines), SEPARATORS):
        if layout.locate(header := fields(line[:_LONGEST_VALUE], separator)):
            check_width(line.rstrip(f"{separator} \n").count(separator) + 1, MOST_COLUMNS, path)
            return separator, skipped, []
        seen = max(seen, header, key=len)
    for separator in "\t,;" if layout.unheaded else "":
        rows = [row for line in lines if (row := fields(line[:_LONGEST_VALUE], separator))]
        if all(len(row) <= 2 for row in rows) and any("," in "".join(row[1:]) for row in rows):
            return separator, 0, [separator.join(layout.unheaded)]
    check_width(max(map("".join(lines[:1]).count, SEPARATORS)) + 1, MOST_COLUMNS, path)
    raise _no_header(str(path), layout, seen)


def _sheet(path: Path, layout: Layout) -> pd.DataFrame:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    fitting = {}
    seen: list[object] = []
    for name, sheet in sheets.items():
        sheet.index += 1
        for number, *header in sheet.head(HEADER_WITHIN).itertuples():
            seen = max(seen, [cell for cell in header if cell != ""], key=len)
            if layout.locate(header):
                fitting[name] = sheet.loc[number:]
                break
    if len(fitting) > 1:
        raise InputError(
            f"The sheets {listing(fitting)} of {path} each hold a {layout.kind}. "
            "Save the one that you mean as a file of its own."
        )
    if not fitting:
        raise _no_header(str(path), layout, seen)
    return fitting.popitem()[1]


def _no_header(origin: str, layout: Layout, seen: Iterable[object]) -> InputError:
    needed = " and ".join(
        f"{names[0]!r} (or {', '.join(names[1:4])})".removesuffix(" (or )")
        for names in layout.required.values()
    )
    found = listing([str(cell)[:30] for cell in seen], 10)
    return InputError(f"{origin} needs a header with the columns {needed}. It has: {found}.")


def _holds_lists(cells: pd.Series) -> bool:
    return cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed")


def _joined(cell: Any) -> Any:
    return ",".join(map(str, cell)) if pd.api.types.is_list_like(cell) else cell


def stripped(cells: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(cells.map(_joined) if _holds_lists(cells) else cells)
    visible = (str(cell).translate(_INVISIBLE).strip() for cell in distinct)
    text = np.array([*(_GUARD.sub("", cell) for cell in visible), ""], dtype=object)
    return pd.Series(text[codes], index=cells.index, dtype=object)
