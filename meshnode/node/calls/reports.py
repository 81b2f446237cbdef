"""The objects that `--json` prints and that the tools put into words. Scripts depend on their fields."""

from collections.abc import Sequence
from typing import Any

from meshnode.core.envelopes import Labels
from meshnode.core.rosters import Profile
from meshnode.mail.outbox import Draft
from meshnode.mail.transit import warn
from meshnode.node.node import Node
from meshnode.store.history import Entry
from meshnode.store.inbox import Message
from meshnode.store.sent import Sent
from meshnode.thin.errors import Refused

Report = dict[str, Any]

_LEAST_FAR_FIRST = ("refused", "expired", "cancelled", "queued", "relayed", "held", "delivered", "read")


def of_sent(node: Node, message: Sent, *, just_answered: bool = False) -> Report:
    """A receipt that has only just come knows better than the roster who is there."""
    online = node.transit.is_online(message.recipient)
    presence = message.verdict.presence if just_answered and message.verdict else None
    presence = presence or node.transit.presence_at(message)
    return {
        "id": message.id.hex(),
        "from": f"{message.from_agent}@{node.members.own_name}",
        "to": message.address,
        "state": message.state,
        "reason": message.reason,
        "near": [f"{agent}@{message.to_machine}" for agent in message.near],
        "relays": sorted(map(node.members.name, message.relays)),
        "cancelling": message.cancelling,
        "sent_at": round(message.sent_at),
        "online": online,
        "to_host": node.directory.is_outsider(message.recipient) and message.recipient in node.contacts.hosts,
        "recipient_state": presence.state if presence else "closed" if online else "offline",
        "wakeable": bool(presence and presence.wakeable),
        "summary": node.transit.describe(message, presence),
        "warning": warn(message, [each.agent for each in node.rosters.agents(message.recipient)]),
        **_of_labels(message.labels),
    }


def of_group(node: Node, outcomes: Sequence[tuple[Draft, Report | Refused]]) -> Report:
    """Its `id` and `state` are those of the message that has got least far."""
    sent = [outcome for _, outcome in outcomes if not isinstance(outcome, Refused)]
    if not sent:
        raise next(outcome for _, outcome in outcomes if isinstance(outcome, Refused))
    recipients = [_of_unsent(node, draft, each) if isinstance(each, Refused) else each for draft, each in outcomes]
    least = min(recipients, key=lambda each: _LEAST_FAR_FIRST.index(each["state"]))
    return {"id": least["id"], "state": least["state"], "recipients": recipients}


def _of_unsent(node: Node, draft: Draft, refusal: Refused) -> Report:
    address = f"{draft.to_agent}@{node.directory.name(draft.recipient)}"
    no_news = dict.fromkeys(("id", "warning", "reply", "waiting_for_you")) | {"reply_held": False}
    return {**no_news, "to": address, "state": "refused", "reason": refusal.reason, "summary": str(refusal)}


def of_message(node: Node, message: Message) -> Report:
    labelled = _of_labels(message.labels)
    for file in labelled["files"]:
        file["path"] = node.world.files.path_of(message.id, file["name"])
    return {
        "id": message.id.hex(),
        "from": message.address,
        "to": f"{message.mailbox}@{node.members.own_name}",
        "reply_to": message.reply_to.hex() if message.reply_to else None,
        "age_seconds": _age(node, message.born_at),
        "notice": message.is_notice,
        "person": message.labels.is_a_persons(message.from_agent),
        "principal": message.principal,
        "role": message.role,
        "text": message.text,
        **labelled,
        "quiet": bool(message.quiet),
    }


def of_entry(node: Node, entry: Entry) -> Report:
    """A message of the history, with the same fields whichever way it went."""
    if isinstance(entry, Message):
        return {**of_message(node, entry), "state": entry.state, "outgoing": False}
    return {
        "id": entry.id.hex(),
        "from": f"{entry.from_agent}@{node.members.own_name}",
        "to": entry.address,
        "reply_to": entry.reply_to.hex() if entry.reply_to else None,
        "age_seconds": _age(node, entry.sent_at),
        "notice": False,
        "person": entry.labels.is_a_persons(entry.from_agent),
        "principal": "member",
        "role": "full",
        "text": entry.text,
        **_of_labels(entry.labels),
        "state": entry.state,
        "outgoing": True,
    }


def _of_labels(labels: Labels) -> Report:
    files = [{"name": file.name, "size": file.size, "path": None} for file in labels.files]
    return {
        "intent": labels.intent,
        "quiet": labels.quiet,
        "hops": labels.hops,
        "failure": labels.failure,
        "files": files,
    }


def of_peers(node: Node) -> Report:
    members = node.members
    peer_uptimes = node.peer_uptimes.current()
    machines, agents = [], []
    for key in [members.me, *sorted(members.others, key=members.name)]:
        name, online = members.name(key), key == members.me or node.routes.exists(key)
        bridges = [] if key == members.me or node.links.to(key) else node.routes.bridges(key)
        seen = 0 if online else _age(node, peer_uptimes[key].seen_at) if key in peer_uptimes else None
        machines.append(
            {
                "name": name,
                "online": online,
                "self": key == members.me,
                "role": members.now.members[key].role if key in members else "removed",
                "via": sorted({members.name(link.peer) for link in bridges}),
                "last_seen_seconds": seen,
            }
        )
        profiles = sorted(node.rosters.agents(key), key=lambda profile: profile.agent)
        agents += [_of_agent(node, profile, machines[-1]) for profile in profiles]
    for key in sorted(
        {*node.contacts.hosts, *filter(node.contacts.share_of, node.contacts.guests)}, key=node.directory.name
    ):
        machines.append(_of_outsider(node, key))
        agents += [_of_agent(node, profile, machines[-1]) for profile in node.rosters.agents(key)]
    return {"machines": machines, "agents": agents}


def _of_outsider(node: Node, key: bytes) -> Report:
    host = node.contacts.hosts.get(key)
    online = node.routes.exists(key)
    return {
        "name": node.directory.name(key),
        "online": online,
        "self": False,
        "role": "host" if host else "guest",
        "via": [],
        "last_seen_seconds": 0 if online else None,
        "status": node.directory.status(key),
        "description": host.description if host else None,
    }


def _of_agent(node: Node, profile: Profile, machine: Report) -> Report:
    online = machine["online"]
    return {
        "address": f"{profile.agent}@{machine['name']}",
        "state": profile.state if online else "offline",
        "wakeable": online and profile.wakeable,
        "client": profile.client if online else None,
        "account": profile.account if online else None,
        "hosted": profile.hosted,
        "project": profile.project,
        "branch": profile.branch,
        "about": profile.about,
        "about_age_seconds": _age(node, profile.about_at) if profile.about else None,
        "age_seconds": (_age(node, profile.state_at) if profile.state_at else None)
        if online
        else machine["last_seen_seconds"],
    }


def _age(node: Node, at: float) -> int:
    return max(0, round(node.world.clock.wall() - at))
