"""How large a table may be, however small its file is."""

from longway.errors import LimitError

MEGABYTES = 1024
CELLS = 2**29


def check_size(name: str, *, cells: int = 0, unpacked_bytes: int = 0) -> None:
    if cells > CELLS:
        raise LimitError(f"{name}: the table has more than the limit of {CELLS:,} cells.")
    if unpacked_bytes > MEGABYTES * 2**20:
        raise LimitError(f"{name}: unpacked, it is larger than the limit of {MEGABYTES:,} MB.")
