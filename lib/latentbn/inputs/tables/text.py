"""Turn a table file into lines of text, whatever its encoding and line ends."""

import codecs
import io
import re
import warnings
from pathlib import Path

from charset_normalizer import from_bytes

from latentbn.errors import InputError, LatentbnWarning

MAX_BYTES = 4 * 10**9
_PROBE_BYTES = 1 << 16
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"\x93NUMPY": "a NumPy array",
}


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The file's lines, each ending in a newline except perhaps the last."""
    content = _read_bytes(path)
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"{path} is {kind}, not text. Unpack it or save it as CSV.")
    try:
        lines = _decode(content, encoding) if encoding else _decode_detected(path, content)
    except LookupError as error:
        raise InputError(f"Unknown --encoding {encoding!r}. Try cp1252 or utf-8.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text. Give another --encoding.") from error
    # Files joined end to end have byte-order marks inside; DOS programs end a file with Ctrl-Z.
    return [line.strip("\ufeff\x1a") for line in lines]


def _decode_detected(path: Path, content: bytes) -> list[str]:
    # No single call of charset-normalizer or chardet will do: both misread short Western headers.
    encoding = _unicode_encoding(content[:_PROBE_BYTES])
    if encoding == "utf-8" and b"\0" in content:
        raise InputError(f"{path} holds binary data, not text. Save the table as CSV.")
    try:
        return _decode(content, encoding)
    except UnicodeError as error:
        if encoding != "utf-8":
            raise InputError(f"{path} is damaged {encoding} text. Save it again.") from error
    encoding = _legacy_encoding(content)
    message = f"{path} is not UTF-8 and was read as {encoding}. If that is wrong, use --encoding."
    warnings.warn(message, LatentbnWarning, stacklevel=4)
    return _decode(content, encoding, errors="replace")


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_BYTES / 1e9:g} GB for a table. "
                "Keep a sample of its rows."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _decode(content: bytes, encoding: str, errors: str = "strict") -> list[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors, newline=None).readlines()


def _unicode_encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows itself by the zero byte beside each digit and separator.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _legacy_encoding(content: bytes) -> str:
    # A few accents are too little for statistics, and mostly come from Windows in the West.
    # Other scripts show as long runs of high bytes.
    run = re.search(rb"[\x80-\xff]{4}", content)
    if run is None:
        return "cp1252"
    start = content.rfind(b"\n", 0, run.start()) + 1
    lines = content[start : start + _PROBE_BYTES].splitlines()
    guess = from_bytes(
        b"\n".join(line for line in lines[:-1] or lines if not line.isascii())
    ).best()
    return guess.encoding if guess else "cp1252"
