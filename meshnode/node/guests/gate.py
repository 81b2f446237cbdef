"""What may pass between this machine and one outside the mesh."""

from collections import defaultdict
from functools import partial
from sqlite3 import Connection

from meshnode.core import limits
from meshnode.core.addresses import HUMAN
from meshnode.core.envelopes import Letter
from meshnode.core.pacing import Rate
from meshnode.core.rosters import Profile
from meshnode.core.sharing import Share
from meshnode.node.agents.sessions import Sessions
from meshnode.node.mail.office import Office
from meshnode.store import sent, totals
from meshnode.thin.errors import Refused


class Gate:
    def __init__(self, office: Office, sessions: Sessions) -> None:
        self._office = office
        self._contacts = office.mesh.contacts
        self._sessions = sessions
        self._messages: dict[bytes, Rate] = defaultdict(partial(Rate, limits.GUEST_MESSAGES))
        self._verdicts: dict[bytes, Rate] = defaultdict(partial(Rate, limits.OUTSIDER_VERDICTS))
        self._contacts.changed.subscribe(self._forget_the_gone)

    def shown(self, share: Share) -> list[Profile]:
        """Nothing of accounts, projects or branches, and under the names that were shared."""
        profiles = {profile.agent: profile for profile in self._office.mesh.rosters.own_agents()}
        return [
            Profile(agent=name, **profile.model_dump(include={"state", "wakeable", "client", "hosted"}))
            for name in share.agents
            if (profile := profiles.get(self._sessions.mailboxes.current(name), Profile(agent=name)))
        ]

    def is_granted(self, guest: bytes, mailbox: str) -> bool:
        share = self._contacts.share_of(guest)
        return share is not None and mailbox in map(self._sessions.mailboxes.current, share.agents)

    def takes_more(self, sender: bytes) -> bool:
        """Each verdict is kept for good, so past this rate an envelope gets none, and waits at its sender."""
        return self._verdicts[sender].take(self._office.world.clock.elapsed())

    def has_room(self, db: Connection, size: int) -> bool:
        """All outsiders together have one member's share."""
        outsiders = {*self._contacts.guests, *self._contacts.hosts}
        return sum(totals.of(db, "bytes", key) for key in outsiders) + size <= limits.SHARE_BYTES

    def refusal(
        self, db: Connection, sender: bytes, letter: Letter | None, mailbox: str | None, size: int
    ) -> str | None:
        """A mailbox that isn't shared can't be told from one that doesn't exist."""
        may_answer = False
        if letter and mailbox:
            may_answer = sender in self._contacts.hosts and _has_been_asked(db, sender, letter, mailbox)
            if not (may_answer or self.is_granted(sender, mailbox) or (letter.reply_to and mailbox == HUMAN)):
                return "no_such_mailbox"
            if letter.labels.spawns:
                return "not_hosted"
        if not self.has_room(db, size):
            return "share_full"
        if not may_answer and not self._messages[sender].take(self._office.world.clock.elapsed()):
            return "guest_limit"
        return None

    def needs_approval(self, mailbox: str, recipient: bytes, *, by_person: bool) -> bool:
        """Raises `Refused` if that mailbox may not write there at all."""
        office = self._office
        if office.directory.is_outsider(recipient) and (share := self._contacts.share_of(recipient)):
            if self.is_granted(recipient, mailbox):
                return not (by_person or share.auto_reply)
            if mailbox == HUMAN:
                return not by_person
            if recipient not in self._contacts.hosts:
                name = office.directory.name(recipient)
                raise Refused(
                    "not_shared", f"{name} is a guest, and {mailbox} is not shared with it. Nothing was sent."
                )
        return office.world.preferences.approve_outgoing and not by_person and recipient != office.members.me

    def _forget_the_gone(self) -> None:
        for rates in (self._messages, self._verdicts):
            for key in [key for key in rates if key not in self._office.directory]:
                del rates[key]


def _has_been_asked(db: Connection, host: bytes, letter: Letter, mailbox: str) -> bool:
    """Our replies don't count: a host may be our guest too, and they must not outlast its share."""
    answered = sent.get(db, letter.reply_to) if letter.reply_to else None
    return sent.has_begun_a_thread(db, answered.from_agent if answered else mailbox, host)
