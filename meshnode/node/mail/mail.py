"""Wires the parts of this package together."""

from anyio.abc import TaskGroup

from meshnode.core.wording import Check
from meshnode.node.jobs import Jobs
from meshnode.node.mail.cargo.receiving import AttachmentReceiver
from meshnode.node.mail.cargo.sending import AttachmentSender
from meshnode.node.mail.courier import Courier
from meshnode.node.mail.inbox import Inbox
from meshnode.node.mail.intake import Intake
from meshnode.node.mail.notices import Postmaster
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.outbox import Outbox
from meshnode.node.mail.owner.alerts import Alerts
from meshnode.node.mail.owner.approvals import Approvals
from meshnode.node.mail.owner.holds import Holds
from meshnode.node.mail.receipts import Receipts
from meshnode.node.mail.relaying.as_relay import RelayService
from meshnode.node.mail.relaying.as_sender import Relays
from meshnode.node.mail.tracking import Tracking
from meshnode.node.mail.upkeep.endings import Endings, saved_uptime
from meshnode.node.mail.upkeep.losses import Losses
from meshnode.node.mail.upkeep.reminders import Reminders
from meshnode.node.mail.upkeep.retention import Retention
from meshnode.node.mesh.mesh import Mesh
from meshnode.node.world import World
from meshnode.store import sent
from meshnode.store.search import SearchIndex


class Mail:
    def __init__(self, office: Office, last_position: int) -> None:
        self.office = office
        self.holds = Holds(office)
        self.approvals = Approvals(office)
        self.inbox = Inbox(office, self.holds)
        self.alerts = Alerts(office)
        attachment_receiver, attachment_sender, self._reminders = (
            AttachmentReceiver(office),
            AttachmentSender(office),
            Reminders(office),
        )
        self.outbox = Outbox(office, attachment_receiver, self._reminders, self.approvals, last_position)
        self.search_index = SearchIndex(office.world.files.search_index, office.database)
        self._retention = Retention(office, attachment_receiver, self.search_index)
        tracking, relays = Tracking(office), Relays(office, attachment_sender)
        Courier(office, tracking, relays, attachment_sender)
        RelayService(office, tracking, attachment_receiver)
        self._intake = Intake(office, Receipts(office, tracking), attachment_receiver)
        self._endings = Endings(office, relays)
        self._losses = Losses(office)
        office.mesh.alarms.raised.subscribe(Jobs(office.tasks, self._tell_owner).poke)

    @classmethod
    async def load(cls, world: World, mesh: Mesh, tasks: TaskGroup) -> "Mail":
        office = Office(world, mesh, tasks, await world.database.run(saved_uptime))
        return cls(office, await world.database.run(sent.last_position))

    async def start(self) -> None:
        office = self.office
        await self._intake.retry_unopened()
        self._losses.start()
        self._reminders.expect()
        self.approvals.watch()
        self._retention.start()
        office.tasks.start_soon(self._endings.run)
        everyone = office.directory.everyone()
        office.changed.emit(Changes(recipients=everyone, senders=everyone, with_attachments=True))

    async def _tell_owner(self, alarm: Check) -> None:
        text = f"{alarm.detail} {alarm.cure}"
        await self.office.commit(lambda db, changes: Postmaster(self.office, changes).tell_owner(db, text))
