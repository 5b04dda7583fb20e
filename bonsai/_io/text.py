"""From a file's bytes, in any encoding, to whole lines of UTF-8."""

import codecs
import itertools
import math
import re
from collections.abc import Iterator

import charset_normalizer

from bonsai._data.checks import warn
from bonsai._io.streams import Contents

BLANK_END = b"\r\n\x1a"  # DOS ends in Ctrl-Z
_UNICODE, _WINDOWS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"], "cp1252"
_SAMPLE_BYTES, _HEAD_BYTES = 1 << 20, 12 << 20
_LINE_END = re.compile(rb"[\r\n]")
_FILLED_LINE = re.compile(rb"(?<![^\r\n])(?!#)[^\r\n\w]*\w")


class Text:
    """A file as UTF-8 without a byte-order mark: in one piece, or if it is large in several.

    Unless its encoding is `stated`, it is Unicode or one code page, as a few names cannot tell
    code pages apart. That page is the `usual` one, of the training file, or else Windows-1252.
    """

    def __init__(
        self, contents: Contents, stated: str | None = None, usual: str | None = None
    ) -> None:
        self.source, self.space, self._contents = contents.source, contents.space, contents
        self.is_whole = contents.whole is not None
        page = usual if usual and not usual.lower().startswith("utf") else _WINDOWS
        self._expected = stated or f"UTF-8, UTF-16 or {page}"
        self._encoding = stated or self._detect(page)
        self._whole = b"".join(self._blocks()) if self.is_whole else None
        if next(self.pieces()).count(0, 0, 100) > 2:
            raise self._not_text()
        if not stated and self._encoding not in _UNICODE and page != usual:
            warn(
                f"{self.source} is not UTF-8, so it is read as Windows-1252; --encoding overrides "
                "it."
            )

    def _detect(self, page: str) -> str:
        # The library may judge by looks only among the wide encodings, which have zero bytes. It
        # would often take a short table in UTF-8 for the code page.
        is_wide = (start := self._contents.start(4096)).count(0, 0, 100) > 2
        match = charset_normalizer.from_bytes(
            start if is_wide else _sample(self._contents),
            cp_isolation=_UNICODE[1:] if is_wide else [*_UNICODE[:3], page],
            steps=1,
            chunk_size=len(start) if is_wide else 0,
            threshold=math.inf,
            preemptive_behaviour=False,
        ).best()
        if match is None:
            raise self._not_text()
        return match.encoding

    def _not_text(self) -> ValueError:
        return ValueError(
            f"{self.source} is not text in {self._expected}. If it is text, name its encoding with "
            "--encoding, as in cp1251 or utf-16-le."
        )

    def _blocks(self, label: str | None = None) -> Iterator[bytes]:
        try:
            b" ".decode(self._encoding, "ignore")  # refuses a codec that is not for text, as zip
            texts = codecs.iterdecode(self._contents.blocks(label), self._encoding)
            yield next(texts, "").removeprefix("\ufeff").encode()
            yield from map(str.encode, texts)
        except (LookupError, UnicodeError) as error:
            raise self._not_text() from error

    def pieces(self, label: str | None = None) -> Iterator[bytes]:
        """Yield whole lines. The last piece holds the last line that is not empty."""
        if self._whole is not None:
            yield self._whole
            return
        rest = b""
        for block in self._blocks(label):
            rest += block
            end = len(rest.rstrip(BLANK_END))
            if cut := 1 + max(rest.rfind(b"\n", 0, end), rest.rfind(b"\r", 0, end)):
                piece, rest = rest[:cut], rest[cut:]
                yield piece
        yield rest

    def head(self, n_lines: int) -> bytes:
        """Return some megabytes, with at least so many lines that are neither blank nor remarks."""
        taken, size = [], 0
        for piece in self.pieces():
            taken.append(piece)
            size += len(piece)
            n_lines -= sum(1 for _ in itertools.islice(_FILLED_LINE.finditer(piece), n_lines))
            if size >= _HEAD_BYTES and not n_lines:
                break
        return b"".join(taken)


def _sample(contents: Contents) -> bytes:
    """Return a megabyte of whole lines from where the file stops being ASCII, however late."""
    sample = b""
    for block in itertools.dropwhile(bytes.isascii, contents.blocks("Checking")):
        sample += block if sample else block.lstrip(bytes(range(1, 128)))
        if line_end := _LINE_END.search(sample, _SAMPLE_BYTES):
            return sample[: line_end.end() // 2 * 2]  # UTF-16 needs whole pairs of bytes
    return sample
