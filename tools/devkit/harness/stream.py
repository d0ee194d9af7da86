# SPDX-License-Identifier: LGPL-2.1-or-later
"""Text that another process writes, collected in the background so that it never blocks."""

import codecs
import os
import re
import threading

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.process import DevkitError


class Stream:
    def __init__(self, name: str) -> None:
        self.name = name
        self.text = ""
        """Everything received so far, without carriage returns."""
        self._position = 0
        self._ended = False
        self._changed = threading.Condition()

    def collect(self, fd: int) -> None:
        """Reads `fd` to its end, on the calling thread."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        try:
            while chunk := os.read(fd, 1 << 16):
                with self._changed:
                    self.text += decoder.decode(chunk).replace("\r", "")
                    self._changed.notify_all()
        except ConnectionResetError:
            pass
        finally:
            self.end()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def expect(self, pattern: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> re.Match[str]:
        """Waits for the next match after the previous one. ^ and $ match at each line."""
        regex = re.compile(pattern, re.MULTILINE)
        with self._changed:
            self._changed.wait_for(
                lambda: self._ended or regex.search(self.text, self._position), timeout_s
            )
            if match := regex.search(self.text, self._position):
                self._position = match.end()
                return match
        why = "before it ended" if self._ended else f"within {timeout_s:g} s"
        raise DevkitError(f"{self.name} did not show {pattern!r} {why}:\n{self.tail()}")

    def skip(self) -> None:
        """Makes `expect` ignore all that has come so far."""
        with self._changed:
            self._position = len(self.text)

    def wait_end(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._ended, timeout_s)

    def tail(self, lines: int = 30) -> str:
        return "\n".join(self.text.splitlines()[-lines:])
