"""Showing and changing the settings."""

from pathlib import Path

import click

from meshnode.cli import suggestions
from meshnode.cli.calls import call
from meshnode.cli.commands import command, table
from meshnode.cli.lifecycle import start, stop
from meshnode.cli.terminal import Report, Terminal
from meshnode.thin import files
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import lock_holder


@command(
    examples=[
        "meshnode config",
        "meshnode config discovery off",
        "meshnode config addresses.laptop 192.168.1.20",
        "meshnode config --unset addresses.laptop",
    ]
)
@click.argument("key", required=False, shell_complete=suggestions.setting_keys)
@click.argument("value", nargs=-1)
@click.option("--unset", is_flag=True, help="Go back to the default.")
def config(terminal: Terminal, key: str | None, value: tuple[str, ...], unset: bool) -> None:
    """Show the settings, or change one at once."""
    from meshnode.node import settings

    home = terminal.home
    home.require_set_up()
    if unset and (value or not key):
        raise click.UsageError("--unset takes a key and no value.")
    key = settings.tidy_key(key) if key else None
    terminal.doing("Applying it")
    outcome = _change(home, key, " ".join(value) if value else None) if key and (value or unset) else {}
    chosen = settings.load(home)
    shown = {key: chosen.get(key)} if key and not unset else chosen.flattened()
    words = table([[name, _in_words(each)] for name, each in shown.items()])
    if outcome.get("problem"):
        terminal.remark(f"Saved, but it doesn't answer there just now: {outcome['problem']}.")
    terminal.report({"file": home.settings, "settings": shown, **outcome}, words)


def _change(home: Home, key: str, value: str | None) -> Report:
    from meshnode.core.controls import Preferences
    from meshnode.node import settings

    home.make_folders()
    if key == "name" and (node := call(home, "status"))["others"]:
        raise Refused("name_fixed", f"The name stays {node['name']}, since other machines know this one by it.")
    section, _, machine = key.partition(".")
    before = Path(home.settings).read_bytes()
    changed = settings.change(home, key, value)
    if not lock_holder(home):
        return {}
    try:
        if section == "addresses":
            return call(home, "addresses", machine=machine if value else None)
        if changed and key in Preferences._fields:
            call(home, "note_preference", setting=key, on=settings.load(home).get(key))
        if changed:
            stop(home)
            start(home)
    except Refused as refusal:
        files.write_whole(home.settings, before)
        start(home)
        raise Refused(refusal.reason, f"{refusal} The setting is as it was.") from refusal
    return {}


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return " ".join(map(str, value)) or "(none)"
    return "(default)" if value is None else str(value)
