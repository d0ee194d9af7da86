# SPDX-License-Identifier: LGPL-2.1-or-later
"""A store: its history, and the guests that start from it."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import Any

from sbckpt import background, command, cpstore, programs
from sbckpt.errors import UsageError
from sbckpt.guest import Guest
from sbckpt.process import AGENT_CHARDEV, Process, Wiring
from sbckpt.snapshot import Snapshot

QemuArguments = str | Sequence[command.Word]
"""Words, or a line that is split as a shell would."""

_AGENT_PORT = "name=org.qemu.guest_agent.0"


def _words(arguments: QemuArguments) -> list[str]:
    return shlex.split(arguments) if isinstance(arguments, str) else command.words(arguments)


def _with_agent_channel(arguments: list[str]) -> list[str]:
    """Our devices come last, so that the user's keep their slots."""
    if not any("org.qemu.guest_agent.0" in word for word in arguments):
        arguments = [
            *arguments,
            "-device",
            "virtio-serial",
            "-device",
            f"virtserialport,{_AGENT_PORT}",
        ]
    return [
        f"{word},chardev={AGENT_CHARDEV}"
        if _AGENT_PORT in word and "chardev=" not in word
        else word
        for word in arguments
    ]


def _producer(**options: object) -> list[str]:
    members = (f"{name.replace('_', '-')}={value}" for name, value in options.items() if value)
    return [
        "-object",
        ",".join(["sbckpt,id=sbckpt", *(each.replace(",", ",,") for each in members)]),
    ]


class Store:
    """`location` is rados:POOL[/NAMESPACE] or dir:PATH. By default it is found as cpstore does.

    Durations are strings with their unit, such as "2s".
    """

    def __init__(self, location: str | None = None) -> None:
        self.env = dict(os.environ) | ({"SBCKPT_STORE": location} if location else {})
        """Of the programs that it starts."""

    def cpstore(self, *arguments: command.Word) -> Any:
        """Runs any command of cpstore, and returns its JSON."""
        return background.run(cpstore.query(*command.words(arguments), env=self.env))

    def snapshots(self, series: str) -> list[Snapshot]:
        """Oldest first."""
        return background.run(cpstore.snapshots(series, env=self.env))

    def info(self, snapshot: str) -> Snapshot:
        return Snapshot.from_listing(self.cpstore("info", "--", snapshot))

    def resolve(self, snapshot: str) -> str:
        """Turns any id into SERIES@N."""
        return str(self.cpstore("resolve", "--", snapshot)["id"])

    def tag(self, snapshot: str, tag: str, *, force: bool = False) -> None:
        self.cpstore("tag", *cpstore.options(force=force), "--", snapshot, tag)

    def clone(self, snapshot: str, series: str) -> str:
        return str(self.cpstore("clone", "--", snapshot, series)["id"])

    def remove(self, *names: str, force: bool = False) -> list[str]:
        """Removes snapshots and series, and returns the ids that went."""
        return [
            row["id"] for row in self.cpstore("rm", *cpstore.options(force=force), "--", *names)
        ]

    def exec(
        self,
        checkpoint: str,
        args: command.Command,
        *,
        qemu_args: QemuArguments = (),
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """As Guest.run, in a throwaway copy of a checkpoint."""
        target = [*cpstore.options(qemu=shlex.join(_words(qemu_args)) or None), checkpoint]
        return command.run(target, self.env, (), args, **options)

    def bisect(
        self, series: str, args: command.Command, *, good: str | None = None, bad: str | None = None
    ) -> str:
        """Returns the first checkpoint in which the command fails."""
        options = cpstore.options(good=good, bad=bad)
        return str(self.cpstore("bisect", series, *options, "--", *command.words(args))["id"])

    def _start(self, wiring: Wiring) -> Guest:
        return Guest(self, background.run(Process.start(wiring, self.env)))

    def restore(
        self,
        checkpoint: str,
        *,
        series: str | None = None,
        interval: str | None = None,
        append: bool = False,
        keep_last: int | None = None,
        keep_within: str | None = None,
        qemu_args: QemuArguments = (),
    ) -> Guest:
        """As `cpstore restore`, with the options of the same names."""
        options = cpstore.options(
            series=series,
            interval=interval,
            append=append,
            keep_last=keep_last,
            keep_within=keep_within,
        )
        head = [programs.cpstore(), "restore", *options, "--", checkpoint]
        return self._start(lambda wiring: [*head, *wiring, *_words(qemu_args)])

    def boot(
        self,
        qemu_args: QemuArguments,
        *,
        series: str | None = None,
        interval: str | None = None,
        append: bool = False,
        keep_last: int | None = None,
        keep_within: str | None = None,
    ) -> Guest:
        """Starts a new guest, with a channel for its agent. `series` gives it a producer."""
        arguments = _words(qemu_args)
        if arguments and os.path.basename(arguments[0]).startswith(("qemu", "kvm")):
            del arguments[0]
        head = [programs.qemu(), "-display", "none"]
        if series:
            head += _producer(
                series=series,
                interval=interval,
                append=append and "on",
                keep_last=keep_last,
                keep_within=keep_within,
            )
        elif interval or append or keep_last or keep_within:
            raise UsageError("those options need a series, to say where the checkpoints go")
        return self._start(lambda wiring: [*head, *wiring, *_with_agent_channel(arguments)])
