"""A folder of results holds one run, and a run replaces only what an earlier one wrote.

``settings.json`` lists a run's files, each with a digest. It is the first to leave and the last
to arrive, so a folder that has it has the whole set.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from os.path import lexists
from pathlib import Path
from typing import Any

from .._disk.copying import stamp_of
from .._disk.sources import is_zarr_store
from .._errors import InputError, listing
from .._files import SCRATCH_NAME, holds, naming_a_full_disk, remove

SETTINGS = "settings.json"
_LOCK, _ARRIVING, _LEAVING = ".sc_mxtest.lock", ".sc_mxtest.new", ".sc_mxtest.old"
# Version 0.1.0 listed no files. They are known by their names, and by a word in each.
_UNLISTED = {
    "report.html": b"<title>Perturbation screen report</title>",
    **dict.fromkeys(["results.parquet", "per_group.parquet", "detectable.parquet"], b"n_treated"),
    **dict.fromkeys(
        ["discoveries.csv", "discoveries_per_group.csv", "per_guide.csv"], b",n_treated,statistic,"
    ),
}


@dataclass(frozen=True)
class Folder:
    """A folder that this process has `claimed`, for a run that reads `inputs`."""

    path: Path
    inputs: Sequence[Path]

    def _check(self, names: Collection[str]) -> tuple[set[str], dict[str, str]]:
        """The files that make way for `names`, and the earlier run's that stay as our input."""
        listed = _listed_in(self.path)
        found = {name for name in {*names, *listed} if lexists(self.path / name)}
        read = {name for name in found if any(holds(self.path / name, p) for p in self.inputs)}
        staying = {name: listed[name] for name in read - {*names} if is_screen(Path(name))}
        if lost := sorted(read - {*staying}):
            raise InputError(
                f"{listing(lost)} in {self.path} is an input, and this run would replace it. "
                "Move it, or write to another folder."
            )
        found -= read
        if foreign := sorted(n for n in found if not _is_as_listed(self.path / n, listed.get(n))):
            cause = "has changed since a run wrote it" if foreign[0] in listed else "is no run's"
            raise InputError(
                f"{self.path} holds {listing(foreign)}, which {cause}, and would be replaced. "
                "Move or delete it, or write to another folder."
            )
        return found, staying

    @contextmanager
    def replacing(self, settings: Mapping[str, Any]) -> Iterator[Path]:
        """Yield an empty folder. Its files and `settings` then take the earlier run's place."""
        arriving, leaving = self.path / _ARRIVING, self.path / _LEAVING
        try:
            with naming_a_full_disk():
                arriving.mkdir()
                yield arriving
                files = {path.name: _digest(path) for path in sorted(arriving.iterdir())}
                earlier, staying = self._check([*files, SETTINGS])
                record = {**settings, "files": files | staying}
                text = json.dumps(record, indent=2, ensure_ascii=False)
                # A path that is not UTF-8 gets JSON's own escapes.
                (arriving / SETTINGS).write_text(text + "\n", "utf-8", "backslashreplace")
                leaving.mkdir()
                for name in sorted(earlier, key=lambda name: name != SETTINGS):
                    (self.path / name).replace(leaving / name)
                for name in [*files, SETTINGS]:
                    (arriving / name).replace(self.path / name)
        finally:
            _settle(self.path)
        for path in self.path.iterdir():
            if path.suffix in {Path(name).suffix for name in [*_UNLISTED, SETTINGS]} and (
                re.fullmatch(SCRATCH_NAME, path.name)
            ):
                remove(path)  # A run of version 0.1.0 was killed as it wrote this.


@contextmanager
def claimed(path: Path, names: Collection[str], inputs: Sequence[Path] = ()) -> Iterator[Folder]:
    """Lock the folder, and refuse now what would stop the files `names` from being written."""
    from filelock import FileLock, Timeout

    check_apart(path, inputs)
    made = list(takewhile(lambda folder: not lexists(folder), [path, *path.parents]))
    with ExitStack() as undo:
        for folder in reversed(made):
            undo.callback(remove_if_empty, folder)
        try:
            path.mkdir(parents=True, exist_ok=True)
            undo.enter_context(FileLock(path / _LOCK, timeout=0))
        except Timeout:
            raise InputError(
                f"Another run is writing to {path}. Wait for it, or write to another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {path}: {error.strerror}. Write to another folder."
            ) from error
        undo.callback(_unlink_lock, path / _LOCK)
        _settle(path)
        claim = Folder(path, inputs)
        claim._check([*names, SETTINGS])
        yield claim


def check_apart(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse to write into a zarr store that is read."""
    for source in inputs:
        if is_zarr_store(source) and holds(source, path):
            raise InputError(f"{path} is part of the input {source}. Write to another folder.")


def is_screen(path: Path) -> bool:
    return path.suffix.lower() in (".h5ad", ".zarr")


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlink_lock(path: Path) -> None:
    # While it is still held, so that no other run can have it. Windows deletes it on release.
    with suppress(OSError):
        path.unlink()


def _settle(folder: Path) -> None:
    """Clear up after a replacement. One that failed or was killed halfway is taken back."""
    arriving, leaving = folder / _ARRIVING, folder / _LEAVING
    if leaving.exists() and (arriving / SETTINGS).exists():
        for name, digest in _listed_in(arriving).items():
            has_arrived = not (arriving / name).exists() and lexists(folder / name)
            if has_arrived and _is_as_listed(folder / name, digest):
                (folder / name).rename(arriving / name)
        for path in sorted(leaving.iterdir(), key=lambda path: path.name == SETTINGS):
            if not lexists(folder / path.name):
                path.rename(folder / path.name)
    remove(leaving)
    remove(arriving)


def _listed_in(folder: Path) -> dict[str, str]:
    """The digest of each file of the run whose settings are in `folder`."""
    try:
        settings = json.loads((folder / SETTINGS).read_text("utf-8"))
        if "sc-mxtest" not in settings["versions"]:
            return {}
        files = dict(settings.get("files", {}))
    except OSError, ValueError, LookupError, TypeError:  # no file, or someone else's
        return {}
    if "files" not in settings:
        files = {n: _digest(folder / n) for n, word in _UNLISTED.items() if _has(folder / n, word)}
    files = {
        name: digest for name, digest in files.items() if re.fullmatch(r"[^/\\]*[^/\\.]", name)
    }
    return files | {SETTINGS: _digest(folder / SETTINGS)}


def _has(path: Path, word: bytes, reach: int = 2**20) -> bool:
    """Whether `word` is near the file's start, as in a header, or its end, as in a schema."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(reach)
        file.seek(max(path.stat().st_size - reach, 0))
        return word in start or word in file.read()


def _is_as_listed(path: Path, digest: str | None) -> bool:
    return bool(digest) and path.exists() and _digest(path) == digest


def _digest(path: Path) -> str:
    """A saved screen may be far too large to read for this, and has a stamp instead."""
    if path.is_dir() or is_screen(path):
        return stamp_of(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
