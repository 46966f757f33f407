"""PDS3 and ISIS labels, parsed by pvl."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pvl

from grsir.core.errors import InputError

_MAX_LABEL_BYTES = 4 * 2**20  # the image may follow its label in one file
# Two thirds of an ISIS label describe its geometry tables and kernels, and pvl takes 5 ms for each kilobyte.
_UNUSED_BLOCKS = re.compile(r"(?ms)^ *(Group|Object) *= *(Field|Kernels|NaifKeywords)\s.*?^ *End_\1\b")
# Archived labels have syntax errors that pvl rejects. Quoted text and comments are matched only to skip them.
_WORD = r"""(?!/\*)[^\s"'(){}<=\#]+"""
_SYNTAX_ERRORS = re.compile(
    rf"""  "[^"]*" | /\*.*?\*/
        | ^[ \t]* (?P<end>END_(?:OBJECT|GROUP)) [ \t]*=[ \t]* \S+
        | ^[ \t]* (?P<key>[\w:]+) [ \t]*=[ \t]*
          (?: (?P<words>{_WORD} (?:[ \t]+{_WORD})+) (?=[ \t\r]*(?:$|/\*))
            | (?=\r?\n\s*(?:[\w:^]+[ \t]*=|END(?:_\w+)?\s)) )
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL | re.IGNORECASE,
)


def _repair_syntax(match: re.Match[str]) -> str:
    """Drop the name after END_OBJECT, which may not be the object's, and quote a value of several words or none."""
    return match["end"] or (f'{match["key"]} = "{match["words"] or ""}"' if match["key"] else match[0])


class _Parser(pvl.parser.OmniParser):
    """A parser without pvl's repair of empty values, which loops forever on a line with two equals signs."""

    parse_module_post_hook = pvl.parser.PVLParser.parse_module_post_hook


class _TextDateDecoder(pvl.decoder.OmniDecoder):
    """A decoder that leaves dates as text. Trying every word as a date doubles the parsing time."""

    def decode_datetime(self, value: str) -> None:
        raise ValueError(value)


def read_label(path: Path) -> Mapping[str, Any]:
    """Return the label in `path`, or at its start. Its objects and groups are mappings, whose keys may repeat."""
    with path.open("rb") as file:
        text = file.read(_MAX_LABEL_BYTES).partition(b"\0")[0].decode("utf-8-sig", errors="replace")
    grammar = pvl.grammar.OmniGrammar()
    text = _SYNTAX_ERRORS.sub(_repair_syntax, _UNUSED_BLOCKS.sub("", text))
    try:
        return _Parser(grammar, _TextDateDecoder(grammar)).parse(text)
    except (ValueError, StopIteration, pvl.exceptions.ParseError) as error:
        cause = " ".join(str(error.args[-1] if error.args else "unexpected end of file").split())[:200]
        raise InputError(f"The label of {path} cannot be read ({cause}). Correct it, or copy it again.") from None


def iter_blocks(label: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the lower-case name and the contents of each object and group, at any depth, in order."""
    for name, entry in label.items():
        if isinstance(entry, Mapping):
            yield name.lower(), entry
            yield from iter_blocks(entry)


def flatten_entries(label: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries at every depth, under lower-case keys. Of duplicate keys, the outer or earlier one wins."""
    entries: dict[str, Any] = {}
    for block in (label, *(block for _, block in iter_blocks(label))):
        entries = {key.lower(): entry for key, entry in block.items()} | entries
    return entries


def get_value(entry: Any) -> Any:
    """Return an entry, or each entry of a list, without its unit."""
    entry = entry.value if isinstance(entry, pvl.Quantity) else entry
    return [get_value(item) for item in entry] if isinstance(entry, list) else entry


def get_unit(entry: Any) -> str | None:
    """Return the unit of an entry, or of the first in a list, if it has one."""
    return getattr(entry[0] if isinstance(entry, list) and entry else entry, "units", None)


def get_numbers(entry: Any) -> np.ndarray | None:
    """Return the numbers of an entry, or None if it is absent or says "N/A" or "UNK"."""
    try:
        return None if entry is None else np.array(get_value(entry), dtype=float).ravel()
    except (ValueError, TypeError):
        return None


def get_keywords(label: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flattened entries without their units. An angle in radians keeps its unit, as "1.05 <RAD>"."""
    return {
        key: f"{entry.value} <{entry.units}>" if _is_in_radians(entry) else get_value(entry)
        for key, entry in flatten_entries(label).items()
        if not isinstance(entry, Mapping)
    }


def _is_in_radians(entry: Any) -> bool:
    return isinstance(entry, pvl.Quantity) and entry.units.lower() in ("rad", "radian", "radians")
