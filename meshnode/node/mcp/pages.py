"""Mail as a tool result: fenced texts that fit a page, and images as images."""

import secrets
from contextlib import suppress
from typing import NamedTuple

import anyio.to_thread

from meshnode.core import attachments, limits
from meshnode.core.texts import fenced, fenced_file, standing_instructions
from meshnode.node.calls.reports import Report
from meshnode.node.mcp import long_texts
from meshnode.thin.home import Home


class Image(NamedTuple):
    media_type: str
    data: bytes


class Result(NamedTuple):
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


class Page:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._images: list[Image] = []

    def result(self, text: str, *, failed: bool = False) -> Result:
        return Result(text, failed, tuple(self._images))

    async def show(self, message: Report, room: int = limits.PAGE_CHARACTERS) -> str:
        room -= limits.LABEL_CHARACTERS * (2 + len(message["files"])) + sum(map(len, standing_instructions([message])))
        shown = await self._text(message, room)
        for file in message["files"]:
            shown += "\n" + await anyio.to_thread.run_sync(self._file, message, file, room - len(shown))
        return shown

    async def _text(self, message: Report, room: int) -> str:
        text = message["text"]
        if len(text) <= max(room, limits.LABEL_CHARACTERS):
            return fenced(message, new_mark)
        # The file has a fence of its own, since the model will read it with a tool that knows nothing of mail.
        path = await anyio.to_thread.run_sync(long_texts.save, self._home, message["id"], fenced(message, new_mark))
        preview = fenced({**message, "text": text[: max(0, min(room, limits.PREVIEW_CHARACTERS))]}, new_mark)
        return f"{preview}\nThat is the start of {len(text):,} characters. All of it is in the file {path}"

    def _file(self, message: Report, file: Report, room: int) -> str:
        """A client may not let its model read outside the project, so what fits is shown here."""
        if "state" in message:  # the history only says where it is
            return fenced_file(message, file, new_mark)
        try:
            with open(file["path"], "rb") as saved:
                data = saved.read(limits.IMAGE_BYTES + 1)
        except OSError as error:
            return f"{fenced_file(message, file, new_mark)}\nThat file can't be read any more: {error.strerror}."
        media_type = attachments.media_type(data)
        if media_type and len(data) + sum(len(each.data) for each in self._images) <= limits.IMAGE_BYTES:
            self._images.append(Image(media_type, data))
            return f"{fenced_file(message, file, new_mark)}\nIt is image {len(self._images)} below, and is data too."
        with suppress(UnicodeDecodeError):
            if b"\0" not in data and len(text := data.decode()) <= room:
                return fenced_file(message, file, new_mark, text)
        return f"{fenced_file(message, file, new_mark)}\nIt is not shown here. Read it at that path."


def new_mark() -> str:
    return secrets.token_hex(6)
