"""`flock`, which some cluster file systems lack."""

import errno
import fcntl

# Lustre mounted without `flock` answers ENOSYS, NFS without a lock daemon ENOLCK, and some others ENOTSUP.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


class Unsupported(OSError):
    """The file system has no locks. The caller knows what else guards the file, or where else it could be kept."""


def lock(descriptor: int, *, wait: bool = False, shared: bool = False) -> bool:
    """Lock a file until it is closed. False means that another process holds it.

    NFS grants an exclusive lock only on a file that is open for writing, and a shared one only on one open for reading.
    """
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno in _NO_LOCKS:
            raise Unsupported(error.errno, error.strerror) from None
        raise
    return True
