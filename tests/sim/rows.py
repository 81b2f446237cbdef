"""Writes rows straight into a simulated machine's store, where making them by real work would take too long."""

import os

from meshnode.store import inbox, runs, totals


def fill_inbox(machine, sender, sizes):
    """Add unread messages that claim these sizes."""
    labels = {"principal": "member", "role": "full", "from_machine": sender.name, "from_agent": "web", "reply_to": None}
    for size in sizes:
        numbers = {"position": 0, "born_at": 0.0, "size": size}
        message = inbox.Message(id=os.urandom(12), mailbox="human", sender=sender.key, text="old", **labels, **numbers)
        inbox.add(machine.db, message)


def add_run(machine, asker, request, outcome, conversation=None, mailbox="api", hosted="api"):
    """Add a hosted run that starts now. The simulator has no processes to make a real one."""
    who = asker.key, "human", asker.name
    run = runs.Run(request, mailbox, hosted, *who, "claude", machine.clock.wall(), True, outcome, conversation)
    runs.add(machine.db, run)


def conversations_of_runs(machine):
    """Return the conversations of the latest runs, newest first."""
    return [run.conversation for run in runs.latest(machine.db, 10)]


def receipt_bytes(relay, author):
    return totals.of(relay.db, "receipt bytes", author.key)
