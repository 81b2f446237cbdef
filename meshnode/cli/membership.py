"""Who is in the mesh."""

from collections import defaultdict

import click

from meshnode.cli import suggestions
from meshnode.cli.calls import call
from meshnode.cli.commands import as_agent, command, table
from meshnode.cli.terminal import Report, Terminal
from meshnode.core.wording import age_in_words
from meshnode.thin.errors import Refused


@command(examples=["meshnode remove laptop", "meshnode remove laptop --with-invited  # if it was stolen"])
@click.argument("machine", shell_complete=suggestions.machines)
@click.option("--with-invited", is_flag=True, help="Also remove the machines that came in through it.")
def remove(terminal: Terminal, machine: str, with_invited: bool) -> None:
    """Remove a machine from the mesh, for good."""
    plan = call(terminal.home, "remove", machine=machine, with_invited=with_invited, preview=True)
    if plan["kept"]:
        terminal.remark(
            f"{plan['machine']} admitted {', '.join(plan['kept'])}, which will stay. "
            "If it was stolen, and any of those is not yours, add --with-invited."
        )
    if not terminal.agrees(f"Remove {', '.join(plan['removed'])} for good?", default=False):
        raise Refused("not_confirmed", f"Nothing was removed. To remove {', '.join(plan['removed'])}, add --yes.")
    done = call(terminal.home, "remove", machine=machine, with_invited=with_invited)
    lines = [f"Removed {', '.join(done['removed'])}. The mail that it already has stays on its disk."]
    if away := done.get("away"):
        lines.append(f"Turn on {', '.join(away)} soon: a machine that is off trusts it until it hears of this.")
    terminal.report(done, "\n".join(lines))


@command(examples=["meshnode peers"])
@as_agent()
def peers(terminal: Terminal, agent: str | None) -> None:
    """List the machines and their agents."""
    terminal.doing("Reaching the other machines")
    found = call(terminal.home, "peers", agent=agent)
    rows = []
    for machine in found["machines"]:
        role = "" if machine["role"] == "full" else machine["role"]
        rows.append([machine["name"], _whereabouts(machine), role, "", "", ""])
        rows += [_of_agent(each) for each in found["agents"] if each["address"].endswith(f"@{machine['name']}")]
    terminal.report(found, table(rows))


@command(examples=["meshnode describe 'Owns the orders API' --as api", "meshnode describe --as api --name orders"])
@click.argument("about", metavar="[LINE]", required=False)
@click.option("--name", help="Rename the agent. Mail to its old name still arrives.")
@as_agent()
def describe(terminal: Terminal, about: str | None, name: str | None, agent: str | None) -> None:
    """Say what an agent knows and is doing. `peers` shows the LINE, and an empty one takes it back."""
    described = call(terminal.home, "describe", about=about, new_name=name, agent=agent)
    terminal.report(described, "  ".join(filter(None, _of_agent(described))).strip())


@command(examples=["meshnode retire apii"])
@click.argument("agent", shell_complete=suggestions.own_agents)
def retire(terminal: Terminal, agent: str) -> None:
    """Take a mailbox that you no longer need off `peers`.

    Mail for it is refused, and its history stays. A session that takes the name, or `--as`, brings it back.
    """
    retired = call(terminal.home, "retire", mailbox=agent)
    terminal.report(retired, f"{retired['address']} is retired: nobody sees it, and mail for it is refused.")


def _of_agent(listed: Report) -> list[str]:
    agent: Report = defaultdict(lambda: None, listed)  # the running node may be of an earlier release
    state = "waiting for approval" if agent["state"] == "awaiting_approval" else agent["state"]
    if agent["age_seconds"] is not None and state != "offline":
        state += f" ({age_in_words(agent['age_seconds'])} ago)"
    wake = "mail starts it" if agent["hosted"] and not agent["client"] else "can be woken"
    wake = "gets notifications" if agent["address"].startswith("human@") else wake
    work = " on ".join(filter(None, [agent["project"], agent["branch"]]))
    about = f'"{agent["about"]}" ({age_in_words(agent["about_age_seconds"])} ago)' if agent["about"] else ""
    client = agent["account"] or agent["client"] or ""
    return [f"  {agent['address']}", state, wake if agent["wakeable"] else "", client, work, about]


def _whereabouts(machine: Report) -> str:
    if status := machine.get("status"):
        return str(status).replace("_", " ").replace("off", "off there").replace("rejected", "link rejected")
    if machine["self"]:
        return "this machine"
    if machine["online"]:
        return f"online through {', '.join(machine['via'])}" if machine["via"] else "online"
    seen = machine["last_seen_seconds"]
    return "offline" if seen is None else f"offline for {age_in_words(seen)}"
