"""Shell completion: the scripts, and the values that Tab offers. click itself offers the commands and options."""

import os
import re
from collections.abc import Callable

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    add_completion_class,
    get_completion_class,
    split_arg_string,
)

from meshnode import owner_results
from meshnode.errors import Refused
from meshnode.owner_api import OwnerClient
from meshnode.thin.home import find_home

Suggest = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

# For each shell: the file to edit, and the line to add to it.
SHELLS = {
    "bash": ("~/.bashrc", 'eval "$(meshnode completion bash)"'),
    "zsh": ("~/.zshrc, after compinit", 'eval "$(meshnode completion zsh)"'),
    "fish": ("~/.config/fish/config.fish", "meshnode completion fish | source"),
}
# Peers choose their names. The node has checked them, and they are checked again here before they reach a shell.
_PLAIN_WORDS = re.compile(r"[a-z0-9][a-z0-9_.@ -]*")
_PATIENCE = 2  # seconds


@add_completion_class
class Bash(BashComplete):
    """Completion for bash. click's own splits an address at its @, and needs a later bash than macOS has."""

    source_template = """\
%(complete_func)s() {
    local kind value
    COMPREPLY=()
    while IFS=, read -r kind value; do
        case $kind in
            plain) COMPREPLY+=("$value") ;;
            dir) compopt -o dirnames 2> /dev/null ;;
            file) compopt -o default 2> /dev/null ;;
        esac
    done <<< "$(COMP_TYPED=${COMP_LINE:0:COMP_POINT} COMP_TAIL=$2 %(complete_var)s=bash_complete %(prog_name)s)"
}
complete -F %(complete_func)s %(prog_name)s
"""

    def source(self) -> str:
        return self.source_template % self.source_vars()

    def complete(self) -> str:
        # The dot marks the word at the cursor, which may be empty.
        _, *before, marked = split_arg_string(os.environ["COMP_TYPED"] + ".")
        word, tail = marked[:-1], os.environ["COMP_TAIL"]  # bash replaces only the tail
        value = word.partition("=")[2] if word.startswith("-") and "=" in word else word
        kept = max(0, len(value) - len(tail))
        return "\n".join(f"{each.type},{each.value[kept:]}" for each in self.get_completions(before, word))


def script_for(shell: str, program: click.Command) -> str:
    """Return the script that teaches a shell to complete `meshnode`."""
    completer = get_completion_class(shell)
    assert completer
    return completer(program, {}, "meshnode", "_MESHNODE_COMPLETE").source()


def _from_node(kind: owner_results.SuggestionKind) -> Suggest:
    """Make a completer that asks the node. It never starts the node, and gives up on one that is slow."""

    def suggest(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            client = OwnerClient(find_home(), context.params.get("agent"), patience=_PATIENCE, starts_node=False)
            found = client.suggest(kind)
        except (Refused, OSError):
            return []
        return [
            CompletionItem(value, help=hint if _PLAIN_WORDS.fullmatch(hint.lower()) and hint.isascii() else None)
            for value, hint in found["values"].items()
            if value.startswith(typed.lower()) and " " not in value and _PLAIN_WORDS.fullmatch(value)
        ]

    return suggest


addresses = _from_node("addresses")
machines = _from_node("machines")  # the other members
senders = _from_node("senders")
own_agents = _from_node("own_agents")
hosts = _from_node("hosts")
received_ids = _from_node("received")
sent_ids = _from_node("sent")
message_ids = _from_node("messages")
share_ids = _from_node("shares")


def files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def setting_keys(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from meshnode.node.settings import Settings

    return [CompletionItem(key) for key in Settings.model_fields if key.startswith(typed)]
