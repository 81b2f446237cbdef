"""Calls that make, list, revoke and wait on one-off links."""

import os
from pathlib import Path
from typing import Annotated

import anyio
from pydantic import Field

from invites import one_off
from invites.codes import Code, pin_of
from meshnode.core import limits
from meshnode.core.addresses import HUMAN, meant_by
from meshnode.core.endpoints import all_are_local, split_endpoint, typed_endpoint
from meshnode.core.texts import check_text
from meshnode.core.wording import size_in_words
from meshnode.node.calls.base import CallAs, Context, HexPath, Seconds
from meshnode.node.calls.caller import Caller
from meshnode.node.calls.reports import Report
from meshnode.store import oneoffs
from meshnode.store.oneoffs import OneOff
from meshnode.thin.errors import Refused

_ALL_LOCAL = (
    "Every address in the link is local, so it works only for a reader on this machine or its network. "
    "For one elsewhere, use Tailscale, or give a TCP tunnel's with --address HOST:PORT."
)


class MakeLink(CallAs):
    file: HexPath | None = None
    note: str = ""
    readers: Annotated[int, Field(gt=0, le=limits.ONE_OFF_READERS)] = 1
    addresses: Annotated[list[str], Field(max_length=limits.ENDPOINTS)] = []

    async def run(self, context: Context) -> Report:
        caller = self.caller(context)
        caller.require_mesh()
        if context.node.world.preferences.approve_outgoing:
            why = "What agents send out needs the owner's approval here, so only the owner can make a link."
            self.require_owner(context, why)
            if caller.mailbox != HUMAN:
                raise Refused("owner_only", why)
        if not self.file:
            check_text(self.note)
        endpoints = await self._endpoints(context)
        await caller.open_mailbox()
        content = Path(os.fsdecode(bytes.fromhex(self.file))) if self.file else self.note
        snapshot, made = await context.node.one_offs.make(caller.mailbox, content, self.readers)
        pin, places = pin_of(context.node.members.identity.tls_key), tuple(map(split_endpoint, endpoints))
        links = [
            {**_report(caller, link), **_to_paste(link, Code(pin, secret, places), snapshot.is_text)}
            for secret, link in made.items()
        ]
        warning = _ALL_LOCAL if all_are_local(endpoints) else None
        return {**links[0], "links": links, "addresses": endpoints, "warning": warning}

    async def _endpoints(self, context: Context) -> list[str]:
        given, network = list(map(typed_endpoint, self.addresses)), context.node.world.network
        if network.tailnet:
            await network.tailnet.look()  # it may have come up just now, for this very link
        if not (endpoints := list(dict.fromkeys([*given, *network.endpoints()]))):
            raise Refused("no_address", "This machine has no network address to put in a link. Connect it first.")
        return endpoints


class Links(CallAs):
    async def run(self, context: Context) -> Report:
        caller = self.caller(context)
        return {"links": [_report(caller, link) for link in await _seen_by(caller)]}


class RevokeLink(CallAs):
    id: str

    async def run(self, context: Context) -> Report:
        caller = self.caller(context)
        return _report(caller, await context.node.one_offs.revoke(_find(await _seen_by(caller), self.id)))


class AwaitLinkAnswers(CallAs):
    ids: Annotated[list[str], Field(min_length=1, max_length=limits.ONE_OFF_READERS)]
    wait: Seconds = 0

    async def run(self, context: Context) -> Report:
        caller, one_offs = self.caller(context), context.node.one_offs
        caller.require_may_read()
        known = await _seen_by(caller)
        outcomes: dict[OneOff, Report] = {_find(known, typed): {} for typed in self.ids}
        if others := {_maker(caller, link) for link in outcomes} - {caller.mailbox}:
            raise Refused("not_yours", f"The answer goes to {min(others)}, who made the link. Add --as {min(others)}.")

        async def wait_for(link: OneOff) -> None:
            lease = await one_offs.await_answer(link, caller.mailbox, self.wait, caller.may_read)
            reply = next(iter(caller.keep(lease)), None)
            outcomes[link] = {
                **_report(caller, await one_offs.current(link)),
                "reply": reply,
                "reply_held": lease.held > 0,
            }

        async with anyio.create_task_group() as tasks:
            for link in outcomes:
                tasks.start_soon(wait_for, link)
        return {"links": list(outcomes.values())}


def _maker(caller: Caller, link: OneOff) -> str:
    return caller.node.mailboxes.current(link.mailbox)


async def _seen_by(caller: Caller) -> list[OneOff]:
    """The owner sees every link, and an agent its own."""
    links = await caller.node.world.database.run(oneoffs.listed)
    return [link for link in links if caller.mailbox in (HUMAN, _maker(caller, link))]


def _find(links: list[OneOff], typed_id: str) -> OneOff:
    found = meant_by(typed_id, links)
    if len(found) != 1:
        raise Refused("no_such_link", "That is not the id of one link of yours. See `meshnode link --list`.")
    return found[0]


def _report(caller: Caller, link: OneOff) -> Report:
    return {
        "id": link.id.hex(),
        "from": f"{_maker(caller, link)}@{caller.node.members.own_name}",
        "name": link.name,
        "size": link.size,
        "state": link.standing(caller.node.world.clock.wall()),
        "expires_at": round(link.expires_at),
        "opened_at": None if link.opened_at is None else round(link.opened_at),
    }


def _to_paste(link: OneOff, code: Code, is_text: bool) -> Report:
    line = one_off.opening_line(code, limits.ONE_OFF_DOWNLOAD, is_text=is_text)
    reply_line = one_off.answering_line(code, limits.ONE_OFF_UPLOAD)
    is_printed = is_text and link.size <= limits.ONE_OFF_PRINTED_BYTES
    prompt = one_off.prompt(
        line,
        reply_line,
        what=f"{f'the file {link.name}' if link.name else 'a note'} ({size_in_words(link.size)})",
        save_as=None if is_printed else link.name or "note.txt",
        minutes=limits.ONE_OFF_LIFETIME // limits.MINUTE,
        answer_minutes=limits.ONE_OFF_ANSWER_TIME // limits.MINUTE,
    )
    return {"line": line, "reply_line": reply_line, "prompt": prompt}
