"""A reader's answer becomes mail from a guest, which the link's maker may be waiting for."""

from dataclasses import replace
from sqlite3 import Connection

import anyio

from meshnode.core.addresses import HUMAN
from meshnode.core.envelopes import ID_BYTES
from meshnode.core.texts import check_text
from meshnode.node.mail.inbox import Lease, MayRead
from meshnode.node.mail.office import Changes
from meshnode.node.oneoff import refusals
from meshnode.node.oneoff.links import OneOffLinks
from meshnode.store import inbox, mailboxes, oneoffs, totals
from meshnode.store.inbox import Message
from meshnode.store.oneoffs import OneOff

_NO_MACHINE = "no-reply.link"  # no member can have this name, because of the dot


async def file_answer(one_offs: OneOffLinks, link: OneOff, body: bytes) -> None:
    text = body.decode("utf-8-sig", errors="surrogateescape")
    check_text(text)

    def file(db: Connection) -> Message:
        now, found = one_offs.now(), oneoffs.get(db, link.id) or link
        refusals.require_answerable(found.standing(now))
        one_offs.require_running()
        mailbox = mailboxes.current_name(db, link.mailbox)
        if totals.quota_refusal(db, oneoffs.READER, len(body), mailbox):
            raise refusals.refusal("no_room")
        answer = Message(
            id=one_offs.node.world.random.randbytes(ID_BYTES),
            mailbox=mailbox,
            sender=oneoffs.READER,
            principal="guest",
            role="guest",
            from_machine=_NO_MACHINE,
            from_agent=f"reader-{link.id.hex()[:6]}",
            position=int(now * 1e6),
            reply_to=link.id,
            born_at=now,
            size=len(body),
            text=text,
        )
        inbox.add(db, answer)
        oneoffs.put(db, replace(found, state="answered"))
        return answer

    office = one_offs.node.mail.office
    answer = await office.database.run(file)
    office.changed.emit(Changes({answer.mailbox}, for_owner={answer.address} if answer.mailbox == HUMAN else set()))


async def await_answer(one_offs: OneOffLinks, link: OneOff, mailbox: str, wait: float, may_read: MayRead) -> Lease:
    """Ends early once no answer can come. The caller must settle the lease, even if it is cancelled."""
    mail, lease = one_offs.node.mail.inbox, None

    async def end_when_over() -> None:
        with one_offs.changed.watch(link.id) as changed:
            while (latest := await one_offs.current(link)).standing(one_offs.now()) in ("open", "opened"):
                await changed.wait(latest.ends_at - one_offs.now())
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(end_when_over)
        lease = await mail.read_reply(mailbox, link.id, wait, may_read, yields=False)
        tasks.cancel_scope.cancel()
    return lease or await mail.read_reply(mailbox, link.id, 0, may_read, yields=False)
