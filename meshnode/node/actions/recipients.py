"""Whom a message is for: one agent, several, every live agent of a project, or the sender of a question."""

import re

from meshnode.core import limits
from meshnode.core.addresses import Correspondent, name_for_folder, near_matches, tidy
from meshnode.node.actions.addressing import find_agent
from meshnode.node.actions.tailnet_names import with_mesh_name
from meshnode.node.node import Node
from meshnode.store import oneoffs
from meshnode.store.inbox import Message
from meshnode.thin.errors import Refused

_PROJECT = "project:"


def names_a_group(to: str | None) -> bool:
    """Its result then has a state for each recipient, even if there is only one."""
    entries = _entries(to or "")
    return len(entries) > 1 or any(tidy(entry).startswith(_PROJECT) for entry in entries)


async def find_recipients(node: Node, to: str | None, question: Message | None, *, sender: str) -> list[Correspondent]:
    """One that can't be found is a reason to send to none."""
    if question and not to:
        return [_sender_of(node, question)]
    if not (entries := _entries(to or "")):
        raise Refused("bad_address", "Say whom it is for: give `to`, or `reply_to`.")
    _check_count(len(entries))
    found: list[Correspondent] = []
    for entry in entries:
        if tidy(entry).startswith(_PROJECT):
            found += await _live_in(node, name_for_folder(tidy(entry).removeprefix(_PROJECT)), sender)
        elif question and entry in (question.address, question.from_agent):
            found.append(_sender_of(node, question))
        else:
            found.append(find_agent(node, await with_mesh_name(node, entry)))
    _check_count(len(set(found)))
    return list(dict.fromkeys(found))


def _entries(to: str) -> list[str]:
    return [entry.strip() for entry in re.split(r"[,;]", to) if entry.strip()]


def _check_count(count: int) -> None:
    if count > limits.RECIPIENTS:
        raise Refused("too_many_recipients", f"A message takes up to {limits.RECIPIENTS} recipients. Nothing was sent.")


def _sender_of(node: Node, question: Message) -> Correspondent:
    """By key, so a reply needs neither a roster nor a name that is unique."""
    node.members.require_membership()
    if question.sender == oneoffs.READER:
        why = "It came through a one-off link from outside the mesh, and its writer has no mailbox."
        raise Refused("link_ended", f"{why} `meshnode link` makes another.")
    if question.principal == "guest" and not node.directory.is_outsider(question.sender):
        raise Refused("link_ended", "Its sender was outside the mesh, and has no link to this machine now.")
    if question.sender not in node.directory:
        raise Refused("machine_removed", f"Its sender has left the mesh. If it is back, write to {question.address}.")
    return question.sender, question.from_agent


async def _live_in(node: Node, project: str, sender: str) -> list[Correspondent]:
    node.members.require_membership()
    await node.dialler.settled()
    live = {
        (machine, agent.agent): agent.project
        for machine in sorted(filter(node.routes.exists, node.members.now.members), key=node.members.name)
        for agent in node.rosters.agents(machine)
        if agent.project and agent.client and (machine, agent.agent) != (node.members.me, sender)
    }
    if found := [recipient for recipient, its_project in live.items() if its_project == project]:
        return found
    near = " or ".join(f"{_PROJECT}{each}" for each in near_matches(project, live.values()))
    hint = f"Did you mean {near}?" if near else "`peers` lists the projects."
    raise Refused("no_such_project", f"No other agent has a session open in the project {project}. {hint}")
