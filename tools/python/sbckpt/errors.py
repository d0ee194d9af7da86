# SPDX-License-Identifier: LGPL-2.1-or-later
"""Failures, with the exit statuses that cpstore has for them."""

FAILED = 1
USAGE = 2
NOT_FOUND = 3
DAMAGED = 4
UNREACHABLE = 5
IN_USE = 6
SIGNALLED = 128


class Error(Exception):
    """A failure whose message is all that the user needs."""

    status = FAILED

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status or self.status


class UsageError(Error):
    """A malformed option, name or id."""

    status = USAGE


class NotFoundError(Error):
    """No such series, snapshot or volume."""

    status = NOT_FOUND


class DamagedError(Error):
    """Stored data is damaged or missing."""

    status = DAMAGED


class UnreachableError(Error):
    """The store is missing, refuses the key, or did not answer in time."""

    status = UNREACHABLE


class InUseError(Error):
    """The series has another writer."""

    status = IN_USE


def from_status(status: int, message: str) -> Error:
    """What a program that exited with this status has run into."""
    kinds = (UsageError, NotFoundError, DamagedError, UnreachableError, InUseError)
    return next((kind for kind in kinds if kind.status == status), Error)(message, status)
