# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs a command in a guest as subprocess.run would, by running `cpstore exec` in its place."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from sbckpt import cpstore, errors, programs

Word = str | os.PathLike[str]
Command = Word | Sequence[Word]

_NO_LIMIT_S = 10**9


def words(
    command: Command,
    shell: bool = False,
    cwd: Word | None = None,
    env: Mapping[str, str] | None = None,
) -> list[str]:
    given = [command] if isinstance(command, str | os.PathLike) else command
    argv = [os.fspath(word) for word in given]
    if shell:
        argv = ["/bin/sh", "-c", *argv]
    if cwd is not None or env is not None:  # env would take a program with = in its name amiss
        argv = ["/bin/sh", "-c", 'cd -- "$0" && exec "$@"', os.fspath(cwd or "."), *argv]
    if env is not None:
        argv = ["env", "-i", "--", *(f"{name}={value}" for name, value in env.items()), *argv]
    return argv


def run(
    target: Sequence[str],
    host_env: Mapping[str, str],
    inherit: Sequence[int],
    command: Command,
    *,
    check: bool = False,
    timeout: float | None = None,
    shell: bool = False,
    cwd: Word | None = None,
    env: Mapping[str, str] | None = None,
    **streams: Any,
) -> subprocess.CompletedProcess[Any]:
    """`target` is the words that tell `cpstore exec` which guest."""
    if streams.get("input") is None:
        streams.setdefault("stdin", subprocess.DEVNULL)
    limit_ms = max(1, round(1000 * (_NO_LIMIT_S if timeout is None else timeout)))
    with tempfile.TemporaryFile() as file:
        options = cpstore.options(limit=f"{limit_ms}ms", report=f"/dev/fd/{file.fileno()}")
        done = subprocess.run(
            [programs.cpstore(), "exec", *options, *target, "--", *words(command, shell, cwd, env)],
            env=host_env,
            pass_fds=(file.fileno(), *inherit),
            preexec_fn=programs.tether(),
            **streams,
        )
        report = json.loads(file.read() or "{}")
    done.args = command
    if report.get("status") == "limit":
        raise subprocess.TimeoutExpired(command, limit_ms / 1000, done.stdout, done.stderr)
    if report.get("status") != "ok":
        cause = report.get("message") or f"cpstore exec ended with status {done.returncode}"
        raise errors.from_status(report.get("exit_status", errors.FAILED), cause)
    if check:
        done.check_returncode()
    return done
