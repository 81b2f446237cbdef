"""The name by which `node/daemon.py` imports Codex's daemons."""

from meshnode.clients.codex.daemon import Daemons

CodexHubs = Daemons
