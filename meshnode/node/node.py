"""Builds the parts of a running node, each from those before it, and starts them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from meshnode.agents.alerts import Alerts
from meshnode.agents.daemons import DaemonWatch
from meshnode.agents.grants import Grants
from meshnode.agents.mailboxes import Mailboxes, Readers
from meshnode.agents.policy import Policy
from meshnode.agents.profiles import Profiles
from meshnode.agents.sessions import Sessions
from meshnode.agents.waking import Wakers
from meshnode.claims.channel import ClaimChannel
from meshnode.claims.deciding import ClaimDecider
from meshnode.claims.requesting import ClaimRequester
from meshnode.core.identity import Identity
from meshnode.core.membership import Membership
from meshnode.core.pacing import Chains, Turns
from meshnode.hosting.run import RunSupervisor
from meshnode.hosting.scheduler import Scheduler
from meshnode.mail.approvals import Approvals, Holds
from meshnode.mail.attachments import AttachmentReceiver, AttachmentSender
from meshnode.mail.courier import Courier
from meshnode.mail.expiry import Expiry, Retention, saved_uptime
from meshnode.mail.inbox import Inbox
from meshnode.mail.losses import Losses
from meshnode.mail.notices import Postmaster, Reminders
from meshnode.mail.outbox import Outbox
from meshnode.mail.receipts import ReceiptReceiver, ReceiptSender
from meshnode.mail.receiving import Filing, Receiver
from meshnode.mail.relaying import Relays, RelayService
from meshnode.mail.transit import Transit
from meshnode.mesh.alarms import Alarms, Clones, Disputes
from meshnode.mesh.dialler import Dialler, Hints
from meshnode.mesh.directory import Contacts, Directory
from meshnode.mesh.discovery import Discovery
from meshnode.mesh.joining import Inviter, Joiner
from meshnode.mesh.links import Links, OutsideLinks, PeerUptimes
from meshnode.mesh.listener import Listener
from meshnode.mesh.members import Members, load_membership
from meshnode.mesh.rosters import Rosters
from meshnode.mesh.routes import Paths, Routes
from meshnode.mesh.upgrading import Upgrader
from meshnode.node.activity import Activity
from meshnode.node.dispatch import Dispatcher
from meshnode.runtime.changes import Changes
from meshnode.runtime.owner import Controls, Journal
from meshnode.runtime.world import Uptime, World
from meshnode.sharing.as_guest import GuestSide
from meshnode.sharing.as_host import HostSide
from meshnode.sharing.http import HttpServer
from meshnode.sharing.one_off_links import OneOffLinks
from meshnode.sharing.shares import Shares
from meshnode.store.search import SearchIndex


class Node:
    """One running machine, in whatever world it is given: the real one, or the simulator's.

    A part calls the parts that its constructor was given. It reaches later ones only through the `Dispatcher`.
    """

    def __init__(
        self, world: World, tasks: TaskGroup, identity: Identity, membership: Membership, uptime: float
    ) -> None:
        self.world = world
        self.tasks = tasks
        self.dispatcher = dispatcher = Dispatcher(self)

        # State
        self.uptime = Uptime(world.clock, uptime)
        self.activity = Activity(world.database)
        self.turns = Turns()
        self.chains = Chains()
        self.journal = Journal(world, tasks)
        self.controls = Controls(world, dispatcher, self.journal)
        self.members = Members(world, dispatcher, self.journal, identity, membership)
        self.contacts = Contacts(world, dispatcher, self.members)
        self.directory = Directory(self.members, self.contacts)
        self.mailboxes = Mailboxes(world, dispatcher)
        self.readers = Readers(dispatcher)
        self.sessions = Sessions(world, tasks, dispatcher, self.controls, self.mailboxes)
        self.wakers = Wakers(
            world, tasks, dispatcher, self.journal, self.controls, self.turns, self.readers, self.sessions
        )
        self.daemons = DaemonWatch(world, tasks, self.sessions, self.wakers)
        self.grants = Grants(world, tasks, dispatcher, self.journal, self.contacts, self.mailboxes, self.sessions)
        self.alerts = Alerts(world, tasks, dispatcher)

        # What that state allows, and what others are told of it
        self.policy = Policy(
            world,
            self.controls,
            self.members,
            self.contacts,
            self.directory,
            self.mailboxes,
            self.readers,
            self.sessions,
            self.wakers,
            self.grants,
            self.alerts,
        )
        self.profiles = Profiles(
            world, dispatcher, self.mailboxes, self.readers, self.sessions, self.grants, self.policy
        )

        # The mesh
        self.links = Links(world, dispatcher, self.members)
        self.outside_links = OutsideLinks(dispatcher, self.controls, self.contacts, self.directory)
        self.peer_uptimes = PeerUptimes(world, self.links)
        self.routes = Routes(world, tasks, dispatcher, self.members, self.links, self.outside_links)
        self.paths = Paths(tasks, dispatcher, self.members, self.directory, self.links, self.outside_links, self.routes)
        self.disputes = Disputes(world, tasks, dispatcher, self.members)
        self.clones = Clones(tasks, dispatcher, self.members, self.links)
        self.alarms = Alarms(dispatcher, self.members, self.disputes, self.clones)
        self.hints = Hints(world, self.members)
        self.dialler = Dialler(world, tasks, self.members, self.hints, self.links, self.disputes)
        self.listener = Listener(world, dispatcher, self.journal, self.members, self.links, self.disputes)
        self.rosters = Rosters(
            world,
            tasks,
            dispatcher,
            self.members,
            self.contacts,
            self.directory,
            self.links,
            self.routes,
            self.dialler,
            self.profiles.everyone,
        )
        self.discovery = Discovery(world, tasks, self.members, self.hints, self.links, self.dialler)
        self.inviter = Inviter(world, self.controls, self.members)
        self.joiner = Joiner(world, self.members, self.links, self.routes, self.dialler, self.discovery)
        self.upgrader = Upgrader(world, self.members, self.routes)

        # Mail
        self.transit = Transit(world, self.uptime, self.members, self.directory, self.routes, self.rosters)
        self.postmaster = Postmaster(world, tasks, dispatcher, self.members, self.transit)
        self.reminders = Reminders(world, tasks, dispatcher, self.transit, self.postmaster)
        self.holds = Holds(world, dispatcher, self.journal, self.turns, self.policy, self.postmaster)
        self.approvals = Approvals(world, tasks, dispatcher, self.journal, self.uptime, self.directory, self.postmaster)
        self.attachment_sender = AttachmentSender(world, dispatcher, self.routes, self.transit, self.postmaster)
        self.attachment_receiver = AttachmentReceiver(
            world, tasks, self.uptime, self.members, self.directory, self.policy
        )
        self.receipt_receiver = ReceiptReceiver(
            world, dispatcher, self.uptime, self.members, self.directory, self.postmaster
        )
        self.receipt_sender = ReceiptSender(
            world,
            tasks,
            self.members,
            self.directory,
            self.policy,
            self.links,
            self.peer_uptimes,
            self.routes,
            self.receipt_receiver,
        )
        self.relays = Relays(
            world,
            tasks,
            self.members,
            self.links,
            self.peer_uptimes,
            self.routes,
            self.dialler,
            self.transit,
            self.attachment_sender,
        )
        self.relay_service = RelayService(
            world,
            tasks,
            dispatcher,
            self.uptime,
            self.members,
            self.routes,
            self.attachment_receiver,
            self.receipt_receiver,
        )
        self.outbox = Outbox(
            world,
            dispatcher,
            self.uptime,
            self.members,
            self.directory,
            self.policy,
            self.peer_uptimes,
            self.routes,
            self.dialler,
            self.transit,
            self.reminders,
            self.approvals,
            self.attachment_receiver,
        )
        self.courier = Courier(
            world,
            tasks,
            self.uptime,
            self.directory,
            self.routes,
            self.transit,
            self.attachment_sender,
            self.receipt_receiver,
            self.relays,
        )
        self.filing = Filing(world, self.journal, self.turns, self.policy, self.profiles, self.postmaster)
        self.receiver = Receiver(
            world,
            dispatcher,
            self.journal,
            self.members,
            self.directory,
            self.policy,
            self.attachment_receiver,
            self.receipt_sender,
            self.filing,
        )
        self.inbox = Inbox(world, tasks, dispatcher, self.readers, self.wakers, self.policy, self.holds)
        self.search_index = SearchIndex(world.files.search_index, world.database)
        self.expiry = Expiry(
            world,
            tasks,
            dispatcher,
            self.uptime,
            self.members,
            self.directory,
            self.peer_uptimes,
            self.postmaster,
            self.relays,
        )
        self.retention = Retention(world, tasks, self.attachment_receiver, self.search_index)
        self.losses = Losses(world, tasks, dispatcher, self.uptime, self.members, self.directory, self.postmaster)

        # Claims, sharing and hosting
        self.claim_channel = ClaimChannel(world, dispatcher, self.members, self.routes)
        self.claim_decider = ClaimDecider(world, tasks, self.members, self.routes, self.claim_channel)
        self.claim_requester = ClaimRequester(
            world, tasks, dispatcher, self.members, self.sessions, self.routes, self.postmaster, self.claim_channel
        )
        self.shares = Shares(
            world,
            tasks,
            self.journal,
            self.controls,
            self.members,
            self.contacts,
            self.directory,
            self.policy,
            self.outside_links,
            self.holds,
        )
        self.as_host = HostSide(
            world,
            tasks,
            dispatcher,
            self.journal,
            self.controls,
            self.members,
            self.contacts,
            self.directory,
            self.mailboxes,
            self.profiles,
            self.outside_links,
            self.postmaster,
            self.shares,
        )
        self.as_guest = GuestSide(
            world,
            tasks,
            dispatcher,
            self.journal,
            self.controls,
            self.members,
            self.contacts,
            self.directory,
            self.readers,
            self.outside_links,
            self.postmaster,
        )
        self.one_offs = OneOffLinks(world, tasks, dispatcher, self.journal, self.controls, self.postmaster, self.inbox)
        self.http_server = HttpServer(world, self.journal, self.inviter, self.one_offs)
        self.supervisor = RunSupervisor(
            world,
            dispatcher,
            self.journal,
            self.members,
            self.directory,
            self.sessions,
            self.grants,
            self.postmaster,
            self.outbox,
        )
        self.scheduler = Scheduler(
            world,
            tasks,
            dispatcher,
            self.journal,
            self.controls,
            self.turns,
            self.readers,
            self.sessions,
            self.grants,
            self.policy,
            self.holds,
            self.supervisor,
        )

    async def load(self) -> None:
        """Read the stored state. Sessions come last, since one that is still alive may be woken at once."""
        for part in (
            self.members,
            self.hints,
            self.peer_uptimes,
            self.controls,
            self.contacts,
            self.rosters,
            self.disputes,
            self.outbox,
            self.grants,
            self.profiles,
            self.mailboxes,
            self.sessions,
        ):
            await part.load()

    async def start(self) -> None:
        """Take up the work that the last stop left unfinished, and then open the network.

        The scheduler is not started here, since it runs real programs, which the simulator can't.
        """
        self.daemons.start()
        await self.receiver.retry_unopened()
        self.tasks.start_soon(self.losses.run)
        self.reminders.expect()
        self.approvals.watch()
        self.retention.start()
        self.tasks.start_soon(self.expiry.run)
        everyone = self.directory.everyone()
        self.dispatcher.after_commit(Changes(recipients=everyone, senders=everyone, with_attachments=True))
        await self.claim_decider.start()
        await self.claim_requester.start()
        self.tasks.start_soon(self.world.network.serve, self.listener.answer)
        self.tasks.start_soon(self._follow_network)
        self.discovery.start()
        self.dialler.start()
        self.shares.start()
        self.as_guest.start()
        self.one_offs.start()

    async def _follow_network(self) -> None:
        while True:
            await self.world.network.changed()
            self.dispatcher.network_changed()


@asynccontextmanager
async def running(world: World, identity: Identity, name: str) -> AsyncIterator[Node]:
    """Run a node for the length of the block. `name` is used only if the machine has to found a mesh."""
    async with anyio.create_task_group() as tasks:
        membership = await load_membership(world, identity, name)
        node = Node(world, tasks, identity, membership, await world.database.run(saved_uptime))
        await node.load()
        await node.start()
        yield node
        tasks.cancel_scope.cancel()
