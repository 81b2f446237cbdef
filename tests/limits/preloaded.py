"""Imports what every trial of a limit needs, in the process from which the trials are forked."""

import gc
import importlib

from tests.limits import loosening
from tests.support.preloading import import_product

loosening.watch()
import_product()
for library in ("pytest", "hypothesis.strategies", "trio.testing"):
    importlib.import_module(library)
gc.freeze()
