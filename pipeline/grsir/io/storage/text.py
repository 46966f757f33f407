"""Reading a text file whole."""

from pathlib import Path

from grsir.core.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    """Return the text of a table, header or label."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB for text. Split it, or use netCDF.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # Half of UTF-16 is NUL. A few pad the comment in ASD's text exports.
    if text.count("\0") * 4 > len(text):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').")
    return text.replace("\0", "")
