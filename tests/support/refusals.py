from contextlib import contextmanager

import pytest

from meshnode.errors import Refused


@contextmanager
def refused(reason, saying=""):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.code == reason
    assert saying in str(caught.value)
