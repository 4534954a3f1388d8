"""Bytes and text on their way from and to the disk, with `.gz` undone and applied."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from bayesrun.errors import DataError, LimitError, did_you_mean

STANDARD_INPUT = Path("<stdin>")
# XML states its own encoding, and GeNIe's is often not UTF-8.
_XML_ENCODING = rb"""(?i)<\?xml[^>]*encoding=["'](ISO-8859-(?:[1-9]|15)|windows-125[0-8])["']"""


def is_compressed(path: Path) -> bool:
    return path.name[-3:].lower() == ".gz"


def extension(path: Path) -> str:
    """The ending that says what a file holds: `.bif` for `Alarm.BIF.gz`."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def stem(path: Path) -> str:
    return Path(path.stem).stem if is_compressed(path) else path.stem


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """Open a file. Whatever the system or the decoder raises while it is read becomes a fault that names it."""
    try:
        with open(0, "rb", closefd=False) if path is STANDARD_INPUT else open(path, "rb") as stream:
            if is_compressed(path):
                with _decompressed(stream, path) as inner:
                    yield inner
            else:
                yield stream
    except FileNotFoundError:
        raise DataError(f"there is no file `{path}`", hint=_similar_file(path)) from None
    except IsADirectoryError:
        raise DataError(f"`{path}` is a folder, not a file", hint="name a file inside it") from None
    except OSError as error:
        raise DataError(f"cannot read `{path}`: {_reason(error)}", hint="check its path and permissions") from None
    except UnicodeDecodeError as error:
        line = error.object[max(0, error.start - 20) : error.end + 20].decode("utf-8", "replace")
        raise DataError(
            f"`{path}` is not UTF-8 text, near {line!r}",
            hint='save it as UTF-8; a spreadsheet calls that "CSV UTF-8"',
        ) from None


@contextmanager
def _decompressed(stream: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    import gzip
    import zlib

    try:
        with gzip.open(stream) as inner:
            yield cast("IO[bytes]", inner)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DataError(f"`{path}` is not a whole gzip file", hint="it may be damaged, or not compressed") from None


def _reason(error: OSError) -> str:
    return (os.strerror(error.errno) if error.errno else str(error)).lower()


def _similar_file(path: Path) -> str | None:
    try:
        return did_you_mean(path.name, os.listdir(path.parent)) or "a path in a model starts from the model's folder"
    except OSError:
        return f"there is no folder `{path.parent}`"


def read_rest(stream: IO[bytes], path: Path, megabytes: int, kind: str) -> bytes:
    """What is left of an open file, if that is at most so many megabytes."""
    parts, room = [], megabytes << 20
    too_large = not is_compressed(path) and os.fstat(stream.fileno()).st_size > room
    while not too_large and (part := stream.read(1 << 16)):
        parts.append(part)
        room -= len(part)
        too_large = room < 0
    if too_large:
        raise LimitError(f"`{path}` is larger than {megabytes} MB, the limit for {kind}", hint="split it up")
    return b"".join(parts)


def read_text(path: Path, megabytes: int, kind: str) -> str:
    """A whole file of at most so many megabytes, with every line ending as `\\n`."""
    with reading(path) as stream:
        content = read_rest(stream, path, megabytes, kind)
        declared = content.startswith(b"<?xml") and re.match(_XML_ENCODING, content)
        text = content.decode(declared[1].decode() if declared else "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def empty_file(path: Path) -> DataError:
    return DataError(f"`{path}` is empty", hint="check that it was saved completely")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which replaces `path` once the block ends well. Until then an earlier file stays whole."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(6).hex()}.{target.name[-100:]}")
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and stat.S_ISDIR(mode):
            raise DataError(f"cannot write `{path}`: it is a folder", hint="name a file inside it")
        if mode is not None and not stat.S_ISREG(mode):
            yield Path(path)  # A device or a pipe is written to, never replaced.
            return
        draft.touch(exist_ok=False)
        yield draft
        if mode is not None:
            draft.chmod(stat.S_IMODE(mode))
        draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = None if os.path.isdir(target.parent) else f"there is no folder `{Path(path).parent}`"
        raise DataError(f"cannot write `{path}`: {_reason(error)}", hint=hint) from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """As `atomic_path`, but an open stream, which compresses if the name ends in `.gz`."""
    with atomic_path(path) as draft, open(draft, "wb") as stream:
        if is_compressed(Path(path)):
            import gzip

            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as inner:
                yield cast("IO[bytes]", inner)
        else:
            yield stream
