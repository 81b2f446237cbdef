"""Takes in slips. A receipt purges every copy that it meets, and tells us how our own mail has fared."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from sqlite3 import Connection

from meshnode.core import limits
from meshnode.core.identity import Signed, verify
from meshnode.core.receipts import FINAL_STATES, SignedReceipt, Verdict, acknowledge, open_receipt
from meshnode.net.frames import Outcome, Slips
from meshnode.node.mail.notices import NOTICED, Postmaster
from meshnode.node.mail.office import Changes, Office
from meshnode.store import history, outbound, sent, verdicts
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class Tracking:
    def __init__(self, office: Office) -> None:
        self._office = office
        office.mesh.routes.servers[Slips] = self._serve

    async def _serve(self, request: Slips, bearer: bytes) -> Outcome:
        ours = await self.take(request.slips, bearer)
        return Outcome(slips=[acknowledge(self._office.members.identity, receipt) for receipt in ours])

    async def take(self, signed_receipts: Sequence[Signed], bearer: bytes) -> list[SignedReceipt]:
        """Returns the receipts that were for us."""
        office, me = self._office, self._office.members.me
        checked = [(signed, *read) for signed in signed_receipts if (read := self._read(signed, bearer))]
        deadline = office.uptime() + limits.LIFETIME

        def apply(db: Connection, changes: Changes) -> None:
            postmaster = Postmaster(office, changes)
            for signed, slip, opened in checked:
                for verdict in opened:
                    if _note(db, postmaster, slip.author, verdict):
                        history.add_step(db, verdict.id, history.Step(office.world.clock.wall(), verdict.state, bearer))
                if slip.kind == "receipt":
                    changes.relays |= outbound.purge(db, slip)
                if slip.addressee != me:
                    verdicts.carry_receipt(db, slip, signed, deadline)
                    changes.addressees.add(slip.addressee)
                elif slip.kind == "acknowledgement":
                    verdicts.acknowledge(db, slip)

        if checked:
            await office.commit(apply)
        return [slip for _, slip, _ in checked if slip.kind == "receipt" and slip.addressee == me]

    def _read(self, signed: Signed, bearer: bytes) -> tuple[SignedReceipt, list[Verdict]] | None:
        members = self._office.members
        try:
            slip = verify(SignedReceipt, signed)
            if slip.author in members:
                is_welcome = slip.addressee in members and bearer in members
            else:
                is_direct = (bearer, slip.addressee) == (slip.author, members.me)
                is_welcome = is_direct and slip.author in self._office.directory
            if not is_welcome:
                raise Refused("not_a_member")
            ours = slip.kind == "receipt" and slip.addressee == members.me
            return slip, open_receipt(members.identity, slip) if ours else []
        except Refused as refusal:
            log.warning("refused a receipt: %s", refusal.reason)
            return None


def _note(db: Connection, postmaster: Postmaster, author: bytes, verdict: Verdict) -> bool:
    """Whether it was news."""
    known = sent.standing(db, verdict.id, author)
    if not known or not verdict.supersedes(known.state, known.revision):
        return False
    postmaster.alert_caller(verdict.id)
    if known.reminded and verdict.state == "read":
        postmaster.withdraw_word_of_unread(db, verdict.id)
    may_need_notice = known.cancelling or known.state in NOTICED or verdict.state in NOTICED
    before = sent.get(db, verdict.id) if may_need_notice else None
    sent.put_verdict(db, verdict)
    if before:
        cancelling = before.cancelling and verdict.state not in FINAL_STATES
        after = replace(before, state=verdict.state, reason=verdict.reason, verdict=verdict, cancelling=cancelling)
        postmaster.tell_of_change(db, before, after)
    return True
