"""Finding input files, and naming the one that cannot be read."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from .._errors import InputError, listing, shortened

AnyPath = str | os.PathLike[str]


def existing(path: AnyPath) -> Path:
    """`path`, which must exist."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib refuses a name like ~old.h5ad)
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
        raise InputError(f"There is no file or folder {shortened(path, 300)}.")
    return path.absolute()  # so that no library takes a colon for part of a URL


def first_file(folder: Path, *names: str) -> Path | None:
    """The first of `names` that `folder` holds, as it is or gzipped."""
    paths = (folder / f"{name}{suffix}" for name in names for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def required_file(folder: Path, *names: str) -> Path:
    """As `first_file`, for a file that the screen cannot do without."""
    if path := first_file(folder, *names):
        return path
    raise InputError(f"{folder} lacks {names[0]}, which belongs beside the count matrix.")


def only_file(folder: Path, *patterns: str) -> Path | None:
    """The file in `folder` that matches the first of `patterns` that any matches."""
    for pattern in patterns:
        # The archives that macOS makes hold a hidden twin of each file.
        found = sorted(path for path in folder.glob(pattern) if path.name[0] != ".")
        if len({str(path).removesuffix(".gz") for path in found}) > 1:
            raise InputError(
                f"{folder} holds several matrices: {listing([path.name for path in found])}. "
                "Pass each matrix file, as one lane."
            )
        if found:
            return found[0]
    return None


def open_text(path: Path) -> TextIO:
    """Open UTF-8 text, gzipped or not."""
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's failure to read `path` as `kind` into an error that names the file."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, so it cannot be read as {kind}. "
            "From a spreadsheet, save it as 'CSV UTF-8' or as .xlsx."
        ) from error
    except Exception as error:  # the libraries raise errors of every kind on damaged files
        cause = shortened(" ".join(str(error).split()), 200)
        raise InputError(
            f"{path} cannot be read as {kind}: {cause.rstrip('.')}. "
            "Check that it is the right file, and that it was copied whole."
        ) from error
