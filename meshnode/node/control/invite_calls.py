"""Calls that make, list and revoke invites."""

from invites import line
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import Call, Context
from meshnode.store import machines


class Invite(Call):
    call = "invite"
    limited: bool = False

    async def run(self, context: Context) -> Report:
        invite, code = await context.node.inviter.invite("limited" if self.limited else "full")
        return {**_report(context, invite), "code": str(code), "line": line.line(code), "prompt": line.prompt(code)}


class Invites(Call):
    call = "invites"

    async def run(self, context: Context) -> Report:
        return {
            "invites": [_report(context, each) for each in await context.node.world.database.run(machines.all_invites)]
        }


class RevokeInvite(Call):
    call = "revoke_invite"
    id: str

    async def run(self, context: Context) -> Report:
        return _report(context, await context.node.inviter.revoke(self.id))


def _report(context: Context, invite: machines.Invite) -> Report:
    return {
        "id": invite.id.hex(),
        "role": invite.role,
        "state": invite.state(context.node.world.clock.wall()),
        "expires_at": round(invite.expires_at),
        "used_by": context.node.members.name(invite.redeemed_by) if invite.redeemed_by else None,
    }
