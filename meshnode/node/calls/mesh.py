"""Calls about this node and its mesh.

Calls that make, list and revoke invites.

Calls about the network.

The call behind `meshnode upgrade`.
"""

import base64
import os
from dataclasses import asdict

from invites import codes, line
from meshnode import __version__
from meshnode.core.addresses import machine_name
from meshnode.net.network import reach
from meshnode.node import settings
from meshnode.node.calls.base import Call, Context
from meshnode.node.calls.reports import Report
from meshnode.node.node import Node
from meshnode.store import machines, outbound, totals
from meshnode.thin.errors import Refused


class Status(Call):
    async def run(self, context: Context) -> Report:
        node, members = context.node, context.node.members
        (outgoing, carried), unread, held = await node.world.database.run(
            lambda db: (outbound.counts(db, members.me), totals.overall(db, "unread"), totals.overall(db, "held"))
        )
        return {
            "running": True,
            "pid": os.getpid(),
            "name": members.own_name,
            "version": __version__,
            "code": node.world.release.id if node.world.release else None,
            "home": context.home.path,
            "mesh": members.now.id.hex(),
            "key": members.me.hex(),
            "role": members.now.members[members.me].role if members.me in members else "removed",
            "endpoints": node.world.network.endpoints(),
            "discovery": node.world.finder is not None,
            "others": len(members.others),
            "others_online": sum(map(node.routes.exists, members.others)),
            "outgoing": outgoing,
            "carried": carried,
            "unread": unread,
            "held": held,
            "unapproved": len(await node.approvals.listed()),
            "paused": node.controls.paused,
            "guests_off": node.controls.guests_off,
            "alarms": [asdict(alarm) for alarm in node.alarms.current()],
        }


class Join(Call):
    code: str

    async def run(self, context: Context) -> Report:
        node = context.node
        try:
            code = codes.parse(self.code)
        except codes.BadCode as error:
            raise Refused("bad_code", str(error)) from error
        known = node.members.others
        inviter = await node.joiner.join(code, context.settings.name)
        return {**await Status().run(context), "inviter": node.members.name(inviter), "was_member": inviter in known}


class Remove(Call):
    machine: str
    with_invited: bool = False
    preview: bool = False

    async def run(self, context: Context) -> Report:
        members = context.node.members
        async with members.writing:
            before = members.now
            self._refuse_outsider(context.node, machine_name(self.machine))
            target = before.find(machine_name(self.machine))
            if target == members.me:
                raise Refused("own_machine", "That is this machine. `meshnode leave` takes it out of the mesh.")
            removal = members.removal_of(target, with_invited=self.with_invited)
            after = before.with_records([removal])
            if not self.preview:
                await members.commit([removal])
        staying = after.members.keys() - {members.me}
        admitted = {admission.card.key for admission in before.admissions_by(target)}
        return {
            "machine": before.name_of(target),
            "removed": sorted(before.name_of(key) for key in before.members if key not in after.members),
            "kept": sorted(before.name_of(key) for key in admitted - {members.me} if key in after.members),
            "away": sorted(before.name_of(key) for key in staying if not context.node.routes.exists(key)),
        }

    @staticmethod
    def _refuse_outsider(node: Node, name: str) -> None:
        if node.members.now.has_name(name):
            return
        for guest in node.contacts.guests.values():
            if name == guest.name or guest.name.startswith(f"guest-{name}-"):
                cure = f"`meshnode revoke {guest.share.hex()[:8]}` ends its share."
                raise Refused("no_such_machine", f"{guest.name} is a guest, not a member. {cure}")
        if any(host.name == name for host in node.contacts.hosts.values()):
            raise Refused("no_such_machine", f"This machine is a guest of {name}. `meshnode forget {name}` ends that.")


class Leave(Call):
    tell: bool = True

    async def run(self, context: Context) -> Report:
        node = context.node
        former = {key: node.members.name(key) for key in node.members.others}
        told = await node.joiner.leave() if self.tell else []
        return {"former": sorted(former.values()), "told": sorted(former[key] for key in told if key in former)}


class Invite(Call):
    limited: bool = False

    async def run(self, context: Context) -> Report:
        invite, code = await context.node.inviter.invite("limited" if self.limited else "full")
        return {**_of_invite(context, invite), "code": str(code), "line": line.line(code), "prompt": line.prompt(code)}


class Invites(Call):
    async def run(self, context: Context) -> Report:
        return {
            "invites": [
                _of_invite(context, each) for each in await context.node.world.database.run(machines.all_invites)
            ]
        }


class RevokeInvite(Call):
    id: str

    async def run(self, context: Context) -> Report:
        return _of_invite(context, await context.node.inviter.revoke(self.id))


def _of_invite(context: Context, invite: machines.Invite) -> Report:
    return {
        "id": invite.id.hex(),
        "role": invite.role,
        "state": invite.state(context.node.world.clock.wall()),
        "expires_at": round(invite.expires_at),
        "used_by": context.node.members.name(invite.redeemed_by) if invite.redeemed_by else None,
    }


class Addresses(Call):
    """Takes up the manual addresses in the settings, and tries those of one machine."""

    machine: str | None = None

    async def run(self, context: Context) -> Report:
        node = context.node
        machine = node.members.now.find(self.machine) if self.machine else None
        if machine == node.members.me:
            raise Refused("own_machine", "That is this machine. Set its address on the machines that can't find it.")
        node.dialler.use_addresses(settings.load(context.home).addresses)
        if machine is None:
            return {}
        try:
            await reach(context.node.world.network, node.hints.manual(machine), node.members.card(machine).tls_key)
        except Refused as refusal:
            return {"reached": False, "problem": str(refusal)}
        return {"reached": True}


class FetchCode(Call):
    machine: str

    async def run(self, context: Context) -> Report:
        node, own = context.node, context.node.world.release
        machine = node.members.now.find(machine_name(self.machine))
        await node.dialler.settled()
        code = await node.upgrader.fetch(machine)
        return {
            **code.model_dump(),
            "wheel": base64.b64encode(code.wheel).decode(),
            "machine": node.members.name(machine),
            "same": own is not None and own.id == code.id,
        }
