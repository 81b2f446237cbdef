"""Imports the product ahead of time, in a process from which others are forked."""

import importlib
import pkgutil

import meshnode


def import_product(package=meshnode):
    """Import every module but those that run as they are imported, and `watch` with its large library."""
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not module.name.endswith(("__main__", ".watch")):
            imported = importlib.import_module(module.name)
            if module.ispkg:
                import_product(imported)
