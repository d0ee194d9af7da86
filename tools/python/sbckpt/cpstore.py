# SPDX-License-Identifier: LGPL-2.1-or-later
"""Asks `cpstore --json`. Without an `env`, the store is the one that our own environment names."""

import json
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from sbckpt import errors, programs
from sbckpt.snapshot import Snapshot

Environment = Mapping[str, str] | None


def failure(status: int, complaint: str) -> errors.Error:
    """Warnings and progress come before the line that says what failed."""
    line = complaint.strip().rpartition("\n")[2].removeprefix("cpstore: ")
    return errors.from_status(status, line or f"cpstore exited with status {status}")


def options(**values: object) -> list[str]:
    """a_b=1 gives --a-b=1, and True a flag. None and False give nothing."""
    given = ((f"--{name.replace('_', '-')}", value) for name, value in values.items())
    return [
        name if value is True else f"{name}={value}"
        for name, value in given
        if value is not None and value is not False
    ]


async def query(*arguments: str, env: Environment = None) -> Any:
    answer = await programs.ask(programs.cpstore(), "--json", *arguments, env=env)
    if answer.status != 0:
        raise failure(answer.status, answer.complaint)
    return json.loads(answer.output)


async def snapshots(
    series: str, must_exist: bool = True, env: Environment = None
) -> list[Snapshot]:
    try:
        return [Snapshot.from_listing(row) for row in await query("ls", "--", series, env=env)]
    except errors.NotFoundError:
        if must_exist:
            raise
        return []


async def watch(series: str) -> AsyncGenerator[Snapshot, None]:
    """Every snapshot, as it becomes stable, until the writer closes the series."""
    process = await programs.start_piped(programs.cpstore(), "--json", "watch", series)
    assert process.stdout
    assert process.stderr
    try:
        async for line in process.stdout:
            yield Snapshot.from_listing(json.loads(line))
        complaint = await process.stderr.read()
        if status := await programs.exit_status(process):
            raise failure(status, complaint.decode(errors="replace"))
    finally:
        await programs.end(process)
