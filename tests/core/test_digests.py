from random import Random

import pytest

from meshnode.core.attachments import SEGMENT, Digester, digests_of


@pytest.mark.parametrize("sizes", [[1], [SEGMENT], [SEGMENT - 1, 1], [5, 0, 3 * SEGMENT, 16], [4 * SEGMENT + 16] * 3])
def test_the_digests_do_not_depend_on_where_the_pieces_end(sizes):
    pieces, digester = list(map(Random(0).randbytes, sizes)), Digester()
    for piece in pieces:
        digester.add(piece)
    attachments = digester.attachments()
    assert (attachments.size, attachments.digests) == (sum(sizes), digests_of(b"".join(pieces)))
