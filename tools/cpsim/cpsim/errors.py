# SPDX-License-Identifier: LGPL-2.1-or-later
"""Failures, with the exit statuses that cpstore has for them."""

FAILED = 1
USAGE = 2
NOT_FOUND = 3
IN_USE = 6
SIGNALLED = 128


class CpsimError(Exception):
    """A failure whose message is all that the user needs."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(message)
        self.status = status
