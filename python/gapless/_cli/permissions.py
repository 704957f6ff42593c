"""An output's mode, owner and times. As with gzip and zstd, they are its input's."""

import os
from contextlib import suppress
from pathlib import Path

from gapless._cli.display import warn


def _default_mode(target: Path) -> int:
    if target.exists():
        return target.stat().st_mode & 0o777
    os.umask(mask := os.umask(0o077))
    return 0o666 & ~mask


def _copy_from(original: os.stat_result, draft: Path) -> None:
    mode = original.st_mode & 0o777
    with suppress(OSError):  # only a member of the group may
        os.chown(draft, -1, original.st_gid)
    if draft.stat().st_gid != original.st_gid:
        mode &= ~0o070 | mode << 3  # another group gets no more than everyone had
    draft.chmod(mode)
    os.utime(draft, ns=(original.st_atime_ns, original.st_mtime_ns))
    with suppress(OSError):  # only root may
        os.chown(draft, original.st_uid, -1)


def apply(draft: Path, original: os.stat_result | None, target: Path) -> None:
    """With no original, a draft gets the mode of the file that it replaces, or the umask's."""
    try:
        if original is None:
            draft.chmod(_default_mode(target))
        else:
            _copy_from(original, draft)
    except OSError as problem:  # some file systems keep neither
        warn(f"cannot set the mode and time of '{target}': {problem.strerror}")
