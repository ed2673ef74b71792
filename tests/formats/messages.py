"""The fields of the handlers' Protocol Buffers messages, read from their declarations in Rust."""

import re
from collections.abc import Iterator

from wadi_local import ROOT

SOURCE = ROOT / "shared/broker/src"
NOT_STORED = {"Claims", "Found", "Guess", "KeptVoucher", "Recent", "Reply", "Request", "Resume", "Rows"}
BORROWED = {"TimedId": "lib.rs", "Quotas": "access.rs", "Front": "roster.rs"}
"""Stored messages that shared/envelope declares."""

_MESSAGE = re.compile(r"derive\([^)]*\b(?:Message|Oneof)\b[^)]*\)\]\n(?:#.*\n)*(?:pub\S* )?(?:struct|enum) (\w+) \{")
_FIELD = re.compile(r'#\[prost\((.*?),? tag = "(\d+)"\)\]\s*(?:pub\S* )?(\w+)(?:: |\()(.*?)\)?,\n')


def _declared(text: str) -> Iterator[tuple[str, list[str]]]:
    for message in _MESSAGE.finditer(text):
        body = re.match(r"\}|.*?\n\}", text[message.end() :], re.DOTALL)[0]
        yield message[1], [_line(*field) for field in _FIELD.findall(body)]


def _line(encoding: str, number: str, name: str, rust_type: str) -> str:
    encoding = re.sub(r' = "\w+"|, (?:optional|required|boxed)|btree_', "", encoding).replace('"', "")
    held = re.findall(r"\w+", rust_type)[-1]
    return f"{number} {encoding}: {name}" + f" ({held})" * ("message" in encoding)


def listing() -> str:
    """A paragraph for each message: `NAME in FILE`, and then a line for each field: `NUMBER ENCODING: NAME`."""
    found = []
    for file in sorted(SOURCE.rglob("*.rs")):
        if not re.search("test|login/", path := str(file.relative_to(SOURCE))):
            declared = _declared(file.read_text())
            found += [[f"{name} in {path}", *fields] for name, fields in declared if name not in NOT_STORED]
    for name, file in BORROWED.items():
        fields = dict(_declared((ROOT / "shared/envelope/src" / file).read_text()))[name]
        found.append([f"{name} in shared/envelope/src/{file}", *fields])
    return "\n\n".join("\n  ".join(lines) for lines in found) + "\n"


def layouts(text: str) -> list[tuple[str, set[str]]]:
    """Each message of a listing, with only what decides its bytes. So a field may be renamed, and a file moved."""
    paragraphs = (paragraph.splitlines() for paragraph in text.split("\n\n"))
    return [(title.split()[0], {line.strip().partition(":")[0] for line in lines}) for title, *lines in paragraphs]
