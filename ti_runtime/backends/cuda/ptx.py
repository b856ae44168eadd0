"""Lets an older driver read PTX. This needs neither CuPy nor a GPU."""

import re

_VERSION = re.compile(rb"^\.version (\d+)\.(\d+)$", re.MULTILINE)


def within_driver(image: bytes, driver_version: int) -> bytes:
    """NVRTC stamps PTX with its own version, which an older driver refuses unread, so this lowers the stamp.

    The driver still refuses any instruction that it does not know. CUDA 12.4 reads PTX 8.4, but 12.6 only 8.5.
    """
    if image.startswith(b"\x7fELF"):  # machine code
        return image
    readable = driver_version // 1000 - 4, max(0, driver_version % 1000 // 10 - 1)
    return _VERSION.sub(lambda old: b".version %d.%d" % min(readable, (int(old[1]), int(old[2]))), image, 1)
