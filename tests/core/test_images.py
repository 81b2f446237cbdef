import struct

import pytest

from meshnode.core import attachments, limits
from tests.support.pictures import PNG


def jpeg(side):
    return b"\xff\xd8\xff\xe0\0\4ab\xff\xc0\0\x0b\x08" + struct.pack(">HH", 8, side) + b"\1\1\x11\0\xff\xd9"


@pytest.mark.limit("IMAGE_PIXELS")
@pytest.mark.parametrize(
    ("data", "media_type"),
    [
        (PNG, "image/png"),
        (jpeg(limits.IMAGE_PIXELS), "image/jpeg"),
        (b"GIF89a\1\0\1\0rest\0;", "image/gif"),
        (b"RIFF\x08\0\0\0WEBPVP8L", "image/webp"),
        *((data, None) for data in (b"", PNG[:14], PNG[:-1], jpeg(limits.IMAGE_PIXELS + 1), b"GIF89a is a format;")),
        (b"\xff\xd8\xff\xd9", None),
    ],
)
def test_only_a_whole_image_that_a_model_takes_is_one(data, media_type):
    assert attachments.media_type(data) == media_type
