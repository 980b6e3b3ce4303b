"""Keeping glibc's allocator from holding memory that the daemon has freed. Other C libraries need no help."""

import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def share_one_arena() -> None:
    """The threads for DNS and the state file are too brief to deserve a heap of their own."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Without this, one large answer or state file would set the daemon's size for good."""
    if _IS_GLIBC:
        _libc.malloc_trim(0)
