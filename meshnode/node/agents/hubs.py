"""Follows each hub while it runs, and gives each of its conversations a `HubSession`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import TaskGroup

from meshnode.core.daemons import ClientDaemon, Holder
from meshnode.node.agents.hub_session import DaemonSession, WakerOf
from meshnode.node.agents.session import Origin, Session
from meshnode.node.agents.sessions import Sessions
from meshnode.node.jobs import Jobs
from meshnode.node.world import World
from meshnode.thin.errors import Refused, first_cause

log = logging.getLogger(__name__)


class DaemonWatch:
    def __init__(self, world: World, sessions: Sessions, waker_of: WakerOf, tasks: TaskGroup) -> None:
        self._world = world
        self._sessions = sessions
        self._waker_of = waker_of
        self._following = Jobs[tuple[str, str]](tasks, self._follow)  # by client and address
        self._track: dict[int, Callable[[str], object]] = {}  # by the pid of each hub that is being followed
        sessions.loaded.subscribe(self._try_usual_addresses)
        sessions.opened.subscribe(self._on_opened)

    def holder(self, client: str, pid: int, config_dir: bytes | None) -> Holder:
        hubs = self._world.hubs.get(client)
        return hubs.holder(pid, config_dir) if hubs else Holder()

    def heard_from(self, client: str, pid: int, config_dir: bytes | None) -> None:
        """A hub is found through its pipes and hooks, so nothing polls for one."""
        if pid not in self._track and (address := self.holder(client, pid, config_dir).address):
            self._following.poke((client, address))

    def completed(self, origin: Origin) -> Origin:
        if origin.client not in self._world.hubs:
            return origin
        holder = self.holder(origin.client, origin.pid, origin.config_dir)
        asked_for = holder.agent if holder.names_sessions else None
        return replace(origin, shared=True, asked_for=asked_for, inherited_name=holder.agent)

    def _try_usual_addresses(self) -> None:
        hubs = self._world.hubs
        self._following.poke_all((client, address) for client in hubs for address in hubs[client].usual_addresses())

    def _on_opened(self, session: Session) -> None:
        record = session.record
        if record.shared and record.conversation:
            self.heard_from(record.client, record.pid, record.config_dir)
            if track := self._track.get(record.pid):
                track(record.conversation)

    async def _follow(self, subject: tuple[str, str]) -> None:
        client, address = subject
        refusal = None
        try:
            async with self._world.hubs[client].connect(address) as hub, anyio.create_task_group() as tasks:
                if hub.pid not in self._track:  # two addresses can lead to one
                    await self._track_all(client, hub, tasks)
        except* Refused as refusals:
            refusal = first_cause(refusals)
        if isinstance(refusal, Refused) and refusal.reason != "no_hub":
            log.info("not following the hub of %s for now: %s", client, refusal)
            raise refusal

    async def _track_all(self, client: str, hub: ClientDaemon, tasks: TaskGroup) -> None:
        daemon_sessions: dict[str, DaemonSession] = {}

        def origin(conversation: str, folder: bytes, config_dir: bytes) -> Origin:
            seen = Origin(pid=hub.pid, client=client, folder=folder, config_dir=config_dir, conversation=conversation)
            return self.completed(seen)

        async def run(hub_session: DaemonSession) -> None:
            await hub_session.run(partial(origin, hub_session.conversation))
            del daemon_sessions[hub_session.conversation]
            if hub_session.state != "closed":  # resumed as it was closing
                track(hub_session.conversation)

        def track(conversation: str) -> DaemonSession:
            if conversation not in daemon_sessions:
                daemon_sessions[conversation] = DaemonSession(hub, conversation, self._sessions, self._waker_of)
                tasks.start_soon(run, daemon_sessions[conversation])
            return daemon_sessions[conversation]

        self._track[hub.pid] = track
        try:
            recorded = [session.record.conversation for session in self._sessions.held_by(hub.pid)]
            for conversation in filter(None, [*recorded, *await hub.conversations()]):
                track(conversation)
            while True:
                conversation, state = await hub.next_change()
                if state != "closed" or conversation in daemon_sessions:
                    track(conversation).tell(state)
        finally:
            del self._track[hub.pid]
