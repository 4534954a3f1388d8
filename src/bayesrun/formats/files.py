"""Which reader a file goes to, and which files a model may open."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bayesrun.errors import DataError, Source, located
from bayesrun.formats import networks
from bayesrun.formats.disk import STANDARD_INPUT, empty_file, extension, read_text
from bayesrun.limits import collector_paused

if TYPE_CHECKING:
    from bayesrun.model.inputs import DataValue, Network
    from bayesrun.syntax.nodes import Program

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_declarations(path: str | os.PathLike[str]) -> Program | Network:
    """A network if the file's extension is that of a network format, and otherwise a `.bayes` program."""
    file = Path(path)
    if read := networks.reader(extension(file)):
        text = read_text(file, 256, "a network file")
        if not text or text.isspace():
            raise empty_file(file)
        with collector_paused(), located(None, "correct the file here, or save it again from the program that made it"):
            return read(Source(str(file), text))
    text = read_text(file, 16, "`.bayes` text")
    from bayesrun.syntax.parser import parse

    return parse(text, str(file))


def read_standard_input() -> Program:
    from bayesrun.syntax.parser import parse

    return parse(read_text(STANDARD_INPUT, 16, "`.bayes` text"), str(STANDARD_INPUT))


def read_data(path: str | os.PathLike[str]) -> DataValue:
    """JSON or Parquet by the file's extension, Parquet for a folder, and otherwise delimited text."""
    file = Path(path)
    kind = extension(file)
    if kind == ".json":
        from bayesrun.formats.values import read_json

        return read_json(file)
    if kind in (".parquet", ".pq") or os.path.isdir(file):
        from bayesrun.formats.tables.parquet import read_parquet

        return read_parquet(file)
    if kind in _SPREADSHEETS:
        raise DataError(f"`{file}` is a spreadsheet, which cannot be read", hint='save the sheet as "CSV UTF-8"')
    from bayesrun.formats.tables.delimited import read_delimited

    return read_delimited(file)


class FileLoader(NamedTuple):
    """Opens paths relative to `folder`, or none without one. If `confined`, it opens nothing outside the folder.

    An imported file keeps its importer's bounds, which `root` then holds.
    """

    folder: Path | None
    confined: bool = False
    root: Path | None = None

    def data(self, path: str) -> DataValue:
        found = self._find(path)
        if self.confined and os.path.isdir(found):  # which may hold links to elsewhere
            from bayesrun.formats.tables.parquet import files_in

            for file in files_in(found):
                self._find(str(Path(path, file.relative_to(found))))
        return read_data(found)

    def declarations(self, path: str) -> tuple[Program | Network, str, FileLoader]:
        file = self._find(path)
        inner = FileLoader(file.parent, self.confined, self.root or self.folder)
        return read_declarations(file), os.path.realpath(file), inner

    def _find(self, path: str) -> Path:
        if self.folder is None:
            raise DataError(
                f"cannot open `{path}`: this text may not read files",
                hint="pass the values as data, or give `loads` a `folder`",
            )
        if not path.strip() or re.search("[\0\ud800-\udfff]", path):
            raise DataError(f"{path!r} is not the name of a file", hint="give its path in quotes")
        file = Path(self.folder, path.replace("\\", "/"))
        if self.confined and not Path(os.path.realpath(file)).is_relative_to(
            os.path.realpath(self.root or self.folder)
        ):
            raise DataError(
                f"cannot open `{path}`: it is outside the folder that this text may read", hint="move it inside"
            )
        return file
