"""Makes writes fail as they do on a full disk."""

from contextlib import contextmanager


@contextmanager
def files_limited_to(size):
    """No file of this process can grow past `size` bytes. Not for Windows."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
