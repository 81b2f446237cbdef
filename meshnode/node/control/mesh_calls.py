"""Calls about this node and its mesh."""

import os
from dataclasses import asdict

from invites import codes
from meshnode import __version__
from meshnode.core.addresses import machine_name
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import Call, CallAs, Context
from meshnode.node.doctor.rounds import examine
from meshnode.node.node import Node
from meshnode.store import outbound, totals
from meshnode.thin.errors import Refused


class Status(Call):
    call = "status"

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


class Doctor(Call):
    call = "doctor"
    local: bool = False

    async def run(self, context: Context) -> Report:
        return {"checks": [asdict(check) for check in await examine(context.node, local=self.local)]}


class Peers(CallAs):
    call = "peers"

    async def run(self, context: Context) -> Report:
        await context.node.sessions.sweep()
        await context.node.dialler.settled()
        await context.node.as_guest.try_now(context.node.contacts.hosts)
        return self.caller(context).peers()


class Join(Call):
    call = "join"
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
    call = "remove"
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
    call = "leave"
    tell: bool = True

    async def run(self, context: Context) -> Report:
        node = context.node
        former = {key: node.members.name(key) for key in node.members.others}
        told = await node.joiner.leave() if self.tell else []
        return {"former": sorted(former.values()), "told": sorted(former[key] for key in told if key in former)}
