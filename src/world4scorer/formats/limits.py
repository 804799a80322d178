"""Size limits of input files, so that a wrong or damaged file is refused before it fills the memory."""

from __future__ import annotations

from pathlib import Path
from zipfile import ZipFile

from world4scorer.errors import InputError

MB, GB = 1 << 20, 1 << 30


def format_limit(limit_bytes: int) -> str:
    return f"{limit_bytes // GB} GB" if limit_bytes >= GB else f"{limit_bytes // MB} MB"


def check_file_size(path: Path, limit_bytes: int, what: str = "", size_bytes: int | None = None) -> None:
    """Refuse a file beyond the limit for `what`, such as "a split". A pipe has no size, so give what was read of it."""
    if size_bytes is None:
        size_bytes = path.stat().st_size
    if size_bytes > limit_bytes:
        purpose = f" for {what}" if what else ""
        raise InputError(f"{path} is larger than the limit of {format_limit(limit_bytes)}{purpose}.")


def check_unpacked_size(size_bytes: int, limit_bytes: int) -> None:
    """Raise a ValueError, which the reader reports with the file's name, as it does any other damage."""
    if size_bytes > limit_bytes:
        raise ValueError(f"it unpacks to more than {format_limit(limit_bytes)}")


def check_archive_size(archive: ZipFile, limit_bytes: int) -> None:
    """As `check_unpacked_size`, for all the members of a zip file together."""
    check_unpacked_size(sum(member.file_size for member in archive.infolist()), limit_bytes)
