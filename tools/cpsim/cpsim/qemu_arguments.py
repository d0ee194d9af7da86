# SPDX-License-Identifier: LGPL-2.1-or-later
"""Reading and amending a user's QEMU command line."""

import os
import re
from collections.abc import Sequence

from cpsim.progress import say
from sbckpt import programs
from sbckpt.errors import USAGE, Error

# x86-64-v2, all of which TCG has.
PORTABLE_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"


def escaped(value: object) -> str:
    """As the value of one of an option's members."""
    return str(value).replace(",", ",,")


def _places(arguments: Sequence[str], *options: str) -> list[int]:
    spellings = {dashes + option for option in options for dashes in ("", "-")}
    return [index for index, word in enumerate(arguments) if word in spellings]


def has(arguments: Sequence[str], *options: str) -> bool:
    return bool(_places(arguments, *options))


def _matches(arguments: Sequence[str], pattern: str, *options: str) -> bool:
    """Whether one of the options has a value in which the pattern is found."""
    return any(re.search(pattern, arguments[at + 1]) for at in _places(arguments[:-1], *options))


def _amend(arguments: list[str], option: str, default: str, member: str) -> None:
    """Adds a member to the option, which gets `default` if it is not there."""
    if not _places(arguments[:-1], option):
        arguments += [option, default]
    arguments[_places(arguments[:-1], option)[-1] + 1] += f",{member}"


def wants_kvm(arguments: Sequence[str]) -> bool:
    return (
        has(arguments, "-enable-kvm")
        or _matches(arguments, r"(^|accel=)kvm\b", "-accel")
        or _matches(arguments, r"accel=[\w:]*kvm", "-machine", "-M")
    )


def _refuse_conflicts(arguments: Sequence[str], exact: bool) -> None:
    conflicts = {
        "record stays with QEMU to the end; leave out -daemonize": has(arguments, "-daemonize"),
        "record adds the producer; leave out -object sbckpt": _matches(
            arguments, r'(^|qom-type=|"qom-type":\s*")sbckpt($|[,"])', "-object"
        ),
        "--exact records under TCG; leave out KVM": exact and wants_kvm(arguments),
        "--exact keeps the replay log in the store; leave out rr= and rrfile=": exact
        and _matches(arguments, r"(^|,)rr\w*=", "-icount"),
    }
    for message, found in conflicts.items():
        if found:
            raise Error(message, USAGE)


def for_recording(given: Sequence[str], exact: bool) -> list[str]:
    """The arguments with what any recording needs, whether its guest boots or is restored."""
    arguments = list(given)
    _refuse_conflicts(arguments, exact)
    if exact:
        _amend(arguments, "-icount", "shift=auto", "rr=record")
    return arguments


def for_booting(given: Sequence[str]) -> list[str]:
    """The program and its arguments, for a machine that a simulator can take over."""
    named = bool(given) and os.path.basename(given[0]).startswith(("qemu", "kvm"))
    program, arguments = (given[0], list(given[1:])) if named else (programs.qemu(), list(given))
    if wants_kvm(arguments) and _matches(arguments, r"^(host|max)\b", "-cpu"):
        say("TCG is unlikely to have all of this CPU's features; leave out -cpu to simulate in it")
    _amend(arguments, "-cpu", PORTABLE_CPU, "kvm=off")
    return [program, *arguments]
