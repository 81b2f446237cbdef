"""Imports what every trial of a limit needs, in the process from which the trials are forked."""

import gc
import importlib
import pkgutil

from tests.limits import loosening

loosening.watch()
for package in ("meshnode.node", "meshnode.cli"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
for library in ("pytest", "hypothesis.strategies", "trio.testing"):
    importlib.import_module(library)
gc.freeze()
