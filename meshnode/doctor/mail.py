"""Finds the mail that nobody has read, and says why.

None of it is a fault, so each finding is a note. Any of them may explain why an agent does not answer.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from sqlite3 import Connection

from meshnode.agents.grants import Grants
from meshnode.agents.mailboxes import Mailboxes
from meshnode.agents.sessions import Sessions
from meshnode.core import limits
from meshnode.core.addresses import HUMAN
from meshnode.core.wording import HOLDS, Check, age_in_words, counted
from meshnode.mail.approvals import Approvals
from meshnode.mail.transit import Transit
from meshnode.mesh.directory import Directory
from meshnode.mesh.members import Members
from meshnode.runtime.world import World
from meshnode.store import inbox, sent, totals
from meshnode.store.sent import Sent

_LATEST_SENT = 20
_RELEASE = "`meshnode held` shows it, and `meshnode approve ID` lets it through."
_BESIDES = {
    "turn_limit": " So does your next prompt to that session.",
    "bypass_mode": " To hold no member's mail for that, run `meshnode config trust_members on`.",
    "guests_off": " So does `meshnode resume --guests`.",
}


@dataclass(frozen=True)
class WaitingMail:
    """Lists the mail that nobody has read yet, and says why."""

    world: World
    members: Members
    directory: Directory
    mailboxes: Mailboxes
    sessions: Sessions
    grants: Grants
    transit: Transit
    approvals: Approvals

    async def run(self) -> list[Check]:
        database = self.world.database
        return [
            *_held(await database.run(_held_counts)),
            *await self._unread(),
            *self._quiet(await database.run(inbox.quiet_counts)),
            *_unapproved(len(await self.approvals.listed())),
            *self._sent(await database.run(sent.latest, None, _LATEST_SENT)),
        ]

    async def _unread(self) -> list[Check]:
        """Report the unread mail of mailboxes that have no session or run. `WakeProbe` looks at the sessions."""
        closed = [
            name for name in sorted(self.mailboxes.folders) if not (self.sessions.at(name) or self.grants.has_run(name))
        ]
        counts = await self.world.database.run(lambda db: {name: totals.of(db, "readable", name) for name in closed})
        return [self._nobody_there(name, count) for name, count in counts.items() if count]

    def _nobody_there(self, name: str, count: int) -> Check:
        """Describe a closed mailbox's unread mail, with the likeliest way to get it read."""
        unread = counted(count, "unread message")
        if name == HUMAN:
            return Check("unread", True, f"You have {unread}.", "Run `meshnode inbox`.")
        detail, read = f"{name} has {unread}, and no open session.", f"`meshnode inbox --as {name}` reads its mail."
        folder = self.mailboxes.folders.get(name)
        if namesakes := [each.mailbox for each in self.sessions.everyone() if each.folder == folder]:
            return Check(
                "unread", True, detail, f"The session in its folder is {namesakes[0]}, so write to that. {read}"
            )
        if self.grants.granted(name):
            return Check("unread", True, detail, f"`meshnode host` shows its latest runs and its limits. {read}")
        return Check("unread", True, detail, f"Open one, or let mail start one with `meshnode host {name}`. {read}")

    def _quiet(self, counts: dict[str, int]) -> Iterator[Check]:
        """Report the mail that an open session has not read because it wakes nobody."""
        for name, count in sorted(counts.items()):
            if self.sessions.at(name):
                detail = f"{name} has {counted(count, 'unread message')} of the kind that wakes nobody: quiet, or news."
                cure = "Tell it to check its inbox. To wake it, send without --quiet, and news with --wake."
                yield Check("unread", True, detail, cure)

    def _sent(self, latest: list[Sent]) -> Iterator[Check]:
        """Report the last day's newest message to each agent on another machine, unless it is read or cancelled."""
        others = self.directory.everyone() - {self.members.me}
        away = [each for each in latest if each.recipient in others and each.to_agent != HUMAN]
        newest = {message.address: message for message in reversed(away)}
        for message in newest.values():
            age, machine = self.world.clock.wall() - message.sent_at, message.to_machine
            if message.state in ("read", "cancelled") or message.reason == "awaiting_approval" or age > limits.DAY:
                continue
            detail = f"{message.from_agent} wrote to {message.address} {age_in_words(max(0, age))} ago."
            cure = f"If that is not as it should be, run `meshnode doctor` on {machine}."
            yield Check("sent", True, f"{detail} {self.transit.describe(message)}", cure)


def _held_counts(db: Connection) -> Counter[tuple[str, str]]:
    return Counter((message.mailbox, message.reason or "") for message in inbox.held(db))


def _held(counts: Counter[tuple[str, str]]) -> Iterator[Check]:
    for (mailbox, reason), count in sorted(counts.items()):
        detail = f"{mailbox} has {counted(count, 'message')} held for you, since {HOLDS.get(reason, reason)}."
        yield Check("held", True, detail, _RELEASE + _BESIDES.get(reason, ""))


def _unapproved(count: int) -> Iterator[Check]:
    if count:
        yield Check(
            "held", True, f"Your agents have {counted(count, 'message')} that can't leave without you.", _RELEASE
        )
