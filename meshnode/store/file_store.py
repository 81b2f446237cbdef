"""Reading and writing the files that the node keeps beside its database.

Files on disk, by their message's id: its cargo while it travels, and the files themselves once it is here.
"""

import os
import shutil
import stat
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from meshnode.core.attachments import SEGMENT, Attachments, Cipher, digests_of, safe_names
from meshnode.core.envelopes import AttachedFile
from meshnode.core.texts import check_files
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

T = TypeVar("T")
OffLoop = Callable[[Callable[[], Any]], Awaitable[Any]]  # calls a function where it holds nothing else up


async def attempt(off_loop: OffLoop, failure: str, work: Callable[[], T]) -> T:
    try:
        result: T = await off_loop(work)
    except OSError as error:
        raise Refused("store_failed", f"{failure} ({error.strerror}). Check the disk's free space.") from error
    return result


def open_ordinary(path: Path) -> BinaryIO:
    try:
        # Opening a pipe would otherwise wait for its writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise Refused("bad_file", f"{path} can't be read: {error.strerror}. Nothing was sent.") from error
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Refused("bad_file", f"{path} is not an ordinary file. Save it as one, or pack a folder with tar.")
    return open(descriptor, "rb")


@contextmanager
def open_private(path: Path, mode: str) -> Iterator[Any]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file


@contextmanager
def open_durable(path: Path, mode: str) -> Iterator[Any]:
    with open_private(path, mode) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    sync_entry(path)


def sync_entry(path: Path) -> None:
    """Its name in its folder, and that folder's own, since either may be new."""
    for folder in (path.parent, path.parent.parent):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class FileStore:
    def __init__(self, home: Home, off_loop: OffLoop) -> None:
        self._cargo, self._saved = Path(home.cargo), Path(home.files)
        self.search_index = home.search_index
        self._off_loop = off_loop

    def path_of(self, message_id: bytes, name: str) -> str:
        return str(self._saved / message_id.hex() / name)

    def attachment_ids(self) -> set[bytes]:
        return _ids_in(self._cargo)

    def saved_ids(self) -> set[bytes]:
        return _ids_in(self._saved)

    async def pack(
        self, message_id: bytes, key: bytes, sources: Sequence[Path]
    ) -> tuple[list[AttachedFile], Attachments]:
        def pack() -> tuple[list[AttachedFile], Attachments]:
            cipher, sizes = Cipher(key), [0] * len(sources)
            with open_durable(self._cargo / message_id.hex(), "w+b") as stream:
                for place, path in enumerate(sources):
                    with open_ordinary(path) as source:
                        for size, piece in cipher.seal_file(source.read):
                            sizes[place] += size
                            check_files(len(sources), sum(sizes))  # it may be growing
                            stream.write(piece)
                stream.seek(0)
                digests = b"".join(map(digests_of, iter(partial(stream.read, 16 * SEGMENT), b"")))
                cargo = Attachments(size=stream.tell(), digests=digests)
            names = safe_names(path.name for path in sources)
            return [AttachedFile(name=name, size=size) for name, size in zip(names, sizes, strict=True)], cargo

        return await self._do(pack)

    async def sound_start(self, message_id: bytes, cargo: Attachments) -> int:
        """How much of the cargo is here and right."""

        def measure() -> int:
            sound = 0
            with suppress(FileNotFoundError), (self._cargo / message_id.hex()).open("rb") as stream:
                while cargo.fits(sound, segment := stream.read(min(SEGMENT, cargo.size - sound))):
                    sound += len(segment)
                os.fsync(stream.fileno())  # if it is whole, no further chunk will see to that
            return sound

        return await self._do(measure)

    async def read(self, message_id: bytes, offset: int, size: int) -> bytes:
        """Short or empty if it is not all there."""

        def read() -> bytes:
            with suppress(FileNotFoundError), (self._cargo / message_id.hex()).open("rb") as stream:
                stream.seek(offset)
                return stream.read(size)
            return b""

        return await self._do(read)

    async def append(self, message_id: bytes, cargo: Attachments, offset: int, data: bytes, *, durably: bool) -> None:
        def append() -> None:
            if not cargo.fits(offset, data):
                raise Refused("bad_chunk")
            with (open_durable if durably else open_private)(self._cargo / message_id.hex(), "ab") as stream:
                stream.truncate(offset)
                stream.write(data)

        await self._do(append)

    async def unpack(self, message_id: bytes, key: bytes, files: Sequence[AttachedFile]) -> None:
        def unpack() -> None:
            cipher = Cipher(key)
            with (self._cargo / message_id.hex()).open("rb") as stream:
                for file in files:
                    with open_durable(Path(self.path_of(message_id, file.name)), "wb") as saved:
                        saved.writelines(cipher.open_file(stream.read, file.size))

        await self._do(unpack)

    async def drop_attachments(self, message_id: bytes) -> None:
        await self._do(partial((self._cargo / message_id.hex()).unlink, missing_ok=True))

    async def drop_saved(self, message_id: bytes) -> None:
        await self._do(partial(shutil.rmtree, self._saved / message_id.hex(), ignore_errors=True))

    async def _do(self, work: Callable[[], T]) -> T:
        return await attempt(self._off_loop, "A file could not be stored", work)


def _ids_in(folder: Path) -> set[bytes]:
    return {bytes.fromhex(path.name) for path in folder.glob("[0-9a-f]" * 24)}
