# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs job scripts through SLURM's own commands. All jobs of a folder have one name."""

import asyncio
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cpsim import files, programs
from cpsim.attempt import Attempt
from cpsim.errors import CpsimError
from cpsim.executor import Executor, Job
from cpsim.progress import say

_QUEUED_AT_MOST = 1000
_JOB_ID = "slurm-job.json"
# The controller is shared, so a run that has gone on for long asks it less often.
_POLL_FIRST_S, _POLL_LAST_S = 0.5, 15.0


def _literal(path: Path) -> str:
    """SLURM expands % in a log's name, unless that has a backslash, which then escapes."""
    special = "\\" if "\\" in str(path) else "%"
    return str(path).replace(special, 2 * special)


class _SlurmJob(Job):
    def __init__(self, slurm: "Slurm", job_id: str) -> None:
        self._slurm = slurm
        self.id = job_id
        self.state = "PENDING"
        self.ended = asyncio.Event()

    @property
    def running(self) -> bool:
        return self.state == "RUNNING"

    async def ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ended.wait(), seconds)
        return self.ended.is_set()

    async def cancel(self) -> None:
        self._slurm.doomed.add(self.id)


class Slurm(Executor):
    slots = _QUEUED_AT_MOST

    def __init__(self, token: str, sbatch_arguments: Sequence[str]) -> None:
        self._name = f"cpsim-{token}"
        self._ours = (f"--name={self._name}", f"--user={os.getuid()}")
        self._sbatch_arguments = sbatch_arguments
        self._jobs: set[_SlurmJob] = set()
        self._submitting = asyncio.Lock()
        self._sbatch: asyncio.Task[programs.Answer] | None = None
        self._states_at_first: dict[str, str] | None = None
        for name in ("sbatch", "squeue", "scancel"):
            if not shutil.which(name):
                raise CpsimError(f"--slurm needs SLURM's {name}, which is not on PATH")
        self._poller = asyncio.create_task(self._poll())
        self.doomed: set[str] = set()

    async def _states(self) -> dict[str, str]:
        """Of the jobs that have not ended, by id."""
        options = ("--all", "--noheader", "--format=%i %T")
        answer = await programs.ask("squeue", *self._ours, *options)
        if answer.status != 0:
            raise CpsimError(answer.complaint or "squeue failed")
        return dict(line.partition(" ")[::2] for line in answer.output.splitlines())

    async def _refresh(self) -> None:
        jobs = list(self._jobs)  # squeue may not know those that are submitted meanwhile
        if self.doomed:
            await programs.ask("scancel", *self.doomed)
        states = await self._states()
        for job in jobs:
            job.state = states.get(job.id, "")
            if not job.state:
                self._jobs.remove(job)
                self.doomed.discard(job.id)
                job.ended.set()

    async def _poll(self) -> None:
        began_s = time.monotonic()
        while True:
            await asyncio.sleep(
                min(_POLL_FIRST_S + (time.monotonic() - began_s) / 60, _POLL_LAST_S)
            )
            try:
                if self._jobs:
                    await self._refresh()
            except CpsimError as error:
                say(f"{error}; asking again")

    def _track(self, job_id: str) -> Job:
        job = _SlurmJob(self, job_id)
        self._jobs.add(job)
        return job

    async def _submit(self, attempt: Attempt) -> programs.Answer:
        # Ours come last, and so win.
        argv = ["sbatch", *self._sbatch_arguments, "--parsable", "--no-requeue"]
        argv += [f"--job-name={self._name}", f"--output={_literal(attempt.log)}"]
        argv += ["--open-mode=append", str(attempt.script)]
        # If we are cancelled meanwhile, `close` waits for the job, to cancel it.
        self._sbatch = asyncio.create_task(programs.ask(*argv))
        answer = await asyncio.shield(self._sbatch)
        self._sbatch = None
        return answer

    async def start(self, attempt: Attempt) -> Job:
        async with self._submitting:
            # A site may limit a user's jobs. With none of ours queued, a refusal is final.
            while (answer := await self._submit(attempt)).status != 0:
                if not (queued := len(self._jobs)):
                    raise CpsimError(answer.complaint or "sbatch failed")
                while len(self._jobs) == queued:
                    await asyncio.sleep(_POLL_FIRST_S)
            job_id = answer.output.strip().rpartition("\n")[2].partition(";")[0]
            if not job_id.isdecimal():
                raise CpsimError(f"sbatch gave no job id: {answer.output}{answer.complaint}")
            files.write_json(attempt.folder / _JOB_ID, job_id)
            return self._track(job_id)

    async def adopt(self, attempt: Attempt) -> Job | None:
        if not (job_id := files.read_json(attempt.folder / _JOB_ID)):
            return None
        async with self._submitting:
            if self._states_at_first is None:
                self._states_at_first = await self._states()
        return self._track(job_id) if job_id in self._states_at_first else None

    async def close(self) -> None:
        self._poller.cancel()
        if self._sbatch:
            await asyncio.wait([self._sbatch])
        if self._jobs or self._sbatch:
            answer = await programs.ask("scancel", *self._ours)
            if answer.status != 0:
                say(f'{answer.complaint}; run "scancel --name={self._name}" to end the jobs')
