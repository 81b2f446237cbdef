"""Imports the product ahead of time, in a process from which others are forked."""

import importlib
import pkgutil

import meshnode
from meshnode.node.mcp.connection import load_sdk


def import_product():
    load_sdk()  # in the node's own way, which leaves out much of it
    _import_below(meshnode)


def _import_below(package):
    """Import every module but those that run as they are imported, and `watch` with its large library."""
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not module.name.endswith(("__main__", ".watch")):
            imported = importlib.import_module(module.name)
            if module.ispkg:
                _import_below(imported)
