"""Imports what every trial of a limit needs, in the process from which the trials are forked."""

import gc
import importlib

from tests.limits import loosening

loosening.watch()
importlib.import_module("tests.support.preloading").import_product()
for library in ("pytest", "hypothesis.strategies", "trio.testing"):
    importlib.import_module(library)
gc.freeze()
