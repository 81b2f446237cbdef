"""Starts a run for each request in its turn, within the grant's caps."""

import math
from collections import Counter
from sqlite3 import Connection

from meshnode.core import limits
from meshnode.core.addresses import HUMAN
from meshnode.core.controls import holding
from meshnode.node.jobs import Job, Jobs
from meshnode.node.mail.office import Changes
from meshnode.node.node import Node
from meshnode.node.runs.active_run import ActiveRun
from meshnode.node.runs.run_process import clear_all_but
from meshnode.node.signals import Signal
from meshnode.store import inbox, mailboxes, runs
from meshnode.store.runs import Run
from meshnode.thin.home import Home


class Scheduler:
    def __init__(self, node: Node, home: Home) -> None:
        self._node = node
        self._hosting = node.hosting
        self._home = home
        self._active: dict[bytes, ActiveRun] = {}
        self._look_again = Signal()
        self._dispatching = Job(node.tasks, self._dispatch, gather=limits.DISPATCH_DELAY)
        self._working = Jobs(node.tasks, self._work)
        node.mail.office.changed.subscribe(self._on_changes)
        node.mail.inbox.readers_changed.subscribe(lambda mailbox: self._on_changes(Changes(mailboxes={mailbox})))
        node.agents.sessions.ended.subscribe(lambda _: self._poke())
        node.mesh.directory.changed.subscribe(self._poke)
        node.agents.sessions.attachments_changed.subscribe(self._poke)
        node.hosting.changed.subscribe(self._poke)

    def start(self) -> None:
        clear_all_but(self._home, {*self._hosting.going}, self._hosting.children)
        for run in self._hosting.going.values():
            self._begin(run, is_new=False)
        self._poke()

    def _on_changes(self, changes: Changes) -> None:
        for request in sorted(changes.cancelled.intersection(self._active)):
            self._active[request].stop("cancelled")
        if self._hosting.grants and any(map(self._hosting.granted, changes.mailboxes)):
            self._poke()

    def _poke(self) -> None:
        for request, active in self._active.items():
            run = self._hosting.going[request]
            if self._node.controls.paused:
                active.stop("paused")
            elif not self._hosting.admits(run.mailbox, *run.asker):
                active.stop("revoked")
        if self._hosting.grants or self._hosting.children:
            self._look_again.notify()
            self._dispatching.poke()

    async def _dispatch(self) -> None:
        self._look_again.take()
        await self._hosting.retire_children()
        while len(self._active) < limits.RUNS_AT_ONCE and not self._node.controls.paused:
            changes = Changes()
            run, pause = await self._node.world.database.run(self._next, changes)
            if changes.senders:
                self._node.mail.office.changed.emit(changes)
            if run:
                if run.from_agent != HUMAN:
                    self._node.mail.office.turns.count(run.mailbox, *run.asker, self._node.world.clock.elapsed())
                self._begin(run, is_new=True)
                self._hosting.changed.emit()
            elif pause == math.inf or await self._look_again.wait(pause):
                return

    def _next(self, db: Connection, changes: Changes) -> tuple[Run | None, float]:
        """Takes the oldest request that may run now. If there is none, says how soon an hourly cap will let one."""
        hosting, node, now, pause = self._hosting, self._node, self._node.world.clock.wall(), math.inf
        unattended = [
            name
            for name in hosting.mailboxes()
            if not (node.agents.sessions.attached(name) or node.mail.inbox.has_listener(name))
        ]
        busy = {(run.mailbox, *run.asker) for run in hosting.going.values()}
        taken = Counter(run.granted for run in hosting.going.values())
        windows = Counter(child.parent for name, child in hosting.children.items() if node.agents.sessions.at(name))
        requests = sorted((*request, name) for name in unattended for request in runs.first_requests(db, name))
        for seq, machine, agent, mailbox in requests:
            granted = hosting.granted(mailbox) or mailbox
            grant = hosting.grants[granted]
            asker = mailbox, machine, agent
            if taken[granted] >= grant.at_once or asker in busy or not hosting.admits(*asker):
                continue
            request = inbox.at(db, seq)
            trusts_members = node.world.preferences.trust_members
            holds = holding(hosting.terms(granted, machine).mode, strict=False, trusts_members=trusts_members)
            if (reason := node.mail.holds.reason(request, holds)) and not inbox.is_cleared(db, seq):
                node.mail.holds.hold(db, request, reason, changes)
                changes.mailboxes.add(mailbox)
                continue
            if request.labels.spawns and grant.interactive and taken[granted] + windows[granted] >= grant.at_once:
                continue
            capped_since = runs.nth_last_start(db, granted, grant.per_hour)
            if capped_since and 0 <= now - capped_since < limits.HOUR:
                pause = min(pause, capped_since + limits.HOUR - now)
                continue
            run = Run(request.id, mailbox, granted, machine, agent, request.from_machine, grant.client, now)
            runs.add(db, run)
            node.mesh.journal.write(db, "run", f"of {mailbox} for {request.address}: started")
            inbox.lease(db, [request])
            mailboxes.put(db, mailbox, None, now)
            return run, 0
        return None, pause

    def _begin(self, run: Run, *, is_new: bool) -> None:
        self._hosting.going[run.id] = run
        self._active[run.id] = ActiveRun(self._node, self._home, run, is_new=is_new)
        self._working.poke(run.id)

    async def _work(self, request: bytes) -> None:
        await self._active[request].see_through()
        del self._active[request], self._hosting.going[request]
        self._hosting.changed.emit()
