# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs job scripts through SLURM's own commands. All jobs of a folder have one name.

A job has ended once squeue no longer lists it. So squeue must be asked in the job's own cluster,
and with none of the filters that a user may have set in the environment.
"""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from cpsim import files
from cpsim.attempt import Attempt
from cpsim.executor import Executor, Job
from cpsim.progress import say
from sbckpt import programs
from sbckpt.errors import USAGE, Error

_QUEUED_AT_MOST = 1000
_JOB_ID = "slurm-job.json"
# The controller is shared, so a run that has gone on for long asks it less often.
_POLL_FIRST_S, _POLL_LAST_S = 0.5, 15.0
_FILTERS = re.compile(r"SQUEUE_.*|SCANCEL_.*|SLURM_CLUSTERS")
# These would make one job several, hold sbatch up, or take the job's errors out of its log.
_NOT_FOR_SBATCH = re.compile(r"SBATCH_(ARRAY_INX|WAIT|ERROR)")


def _literal(path: Path) -> str:
    """SLURM expands % in a log's name, unless that has a backslash, which then escapes."""
    special = "\\" if "\\" in str(path) else "%"
    return str(path).replace(special, 2 * special)


def check_arguments(sbatch_arguments: Sequence[str]) -> None:
    for word in sbatch_arguments:
        if re.fullmatch(r"-a.*|--ar(r|ra|ray)?(=.*)?|-W|--wait", word):
            raise Error(f"--sbatch: cpsim submits and awaits each job; leave out {word}", USAGE)


def _environment(without: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not without.fullmatch(name)}


async def _ask_in(cluster: str, program: str, *arguments: str) -> programs.Answer:
    where = [f"--clusters={cluster}"] if cluster else []
    return await programs.ask(program, *where, *arguments, env=_environment(_FILTERS))


class _JobId(NamedTuple):
    number: str
    cluster: str
    """Empty for the local one."""

    @classmethod
    def parse(cls, printed: str) -> Self:
        """From what `sbatch --parsable` prints."""
        number, _, cluster = printed.strip().rpartition("\n")[2].partition(";")
        return cls(number, cluster)


class _SlurmJob(Job):
    def __init__(self, slurm: "Slurm", job_id: _JobId) -> None:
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
        self._states_at_first: dict[str, dict[str, str]] = {}
        for name in ("sbatch", "squeue", "scancel"):
            if not shutil.which(name):
                raise Error(f"--slurm needs SLURM's {name}, which is not on PATH")
        self._poller = asyncio.create_task(self._poll())
        self.doomed: set[_JobId] = set()

    async def _states(self, cluster: str) -> dict[str, str]:
        """Of the jobs that have not ended, by number."""
        options = ("--all", "--noheader", "--format=%i %T")
        answer = await _ask_in(cluster, "squeue", *self._ours, *options)
        if answer.status != 0:
            raise Error(answer.complaint or "squeue failed")
        return dict(line.partition(" ")[::2] for line in answer.output.splitlines())

    async def _refresh(self, cluster: str) -> None:
        # squeue may not know those that are submitted meanwhile.
        jobs = [job for job in self._jobs if job.id.cluster == cluster]
        if doomed := [job.id.number for job in jobs if job.id in self.doomed]:
            await _ask_in(cluster, "scancel", *doomed)
        states = await self._states(cluster)
        for job in jobs:
            job.state = states.get(job.id.number, "")
            if not job.state:
                self._jobs.remove(job)
                self.doomed.discard(job.id)
                job.ended.set()

    def _clusters(self) -> set[str]:
        return {job.id.cluster for job in self._jobs}

    async def _poll(self) -> None:
        began_s = time.monotonic()
        while True:
            await asyncio.sleep(
                min(_POLL_FIRST_S + (time.monotonic() - began_s) / 60, _POLL_LAST_S)
            )
            for cluster in self._clusters():
                try:
                    await self._refresh(cluster)
                except Error as error:
                    say(f"{error}; asking again")

    def _track(self, job_id: _JobId) -> Job:
        job = _SlurmJob(self, job_id)
        self._jobs.add(job)
        return job

    async def _submit(self, attempt: Attempt) -> programs.Answer:
        # Ours come last, and so win.
        argv = ["sbatch", *self._sbatch_arguments, "--parsable", "--no-requeue"]
        argv += [f"--job-name={self._name}", f"--output={_literal(attempt.log)}"]
        argv += ["--open-mode=append", str(attempt.script)]
        # If we are cancelled meanwhile, `close` waits for the job, to cancel it.
        self._sbatch = asyncio.create_task(programs.ask(*argv, env=_environment(_NOT_FOR_SBATCH)))
        answer = await asyncio.shield(self._sbatch)
        self._sbatch = None
        return answer

    async def start(self, attempt: Attempt) -> Job:
        async with self._submitting:
            # A site may limit a user's jobs. With none of ours queued, a refusal is final.
            while (answer := await self._submit(attempt)).status != 0:
                if not (queued := len(self._jobs)):
                    raise Error(answer.complaint or "sbatch failed")
                while len(self._jobs) == queued:
                    await asyncio.sleep(_POLL_FIRST_S)
            job_id = _JobId.parse(answer.output)
            if not job_id.number.isdecimal():
                raise Error(f"sbatch gave no job id: {answer.output}{answer.complaint}")
            files.write_json(attempt.folder / _JOB_ID, ";".join(job_id))
            return self._track(job_id)

    async def adopt(self, attempt: Attempt) -> Job | None:
        if not (printed := files.read_json(attempt.folder / _JOB_ID)):
            return None
        number, cluster = job_id = _JobId.parse(printed)
        async with self._submitting:
            if cluster not in self._states_at_first:
                self._states_at_first[cluster] = await self._states(cluster)
        return self._track(job_id) if number in self._states_at_first[cluster] else None

    async def close(self) -> None:
        self._poller.cancel()
        clusters = self._clusters()
        if self._sbatch:
            await asyncio.wait([self._sbatch])
            if not self._sbatch.exception():
                clusters.add(_JobId.parse(self._sbatch.result().output).cluster)
        for cluster in clusters:
            answer = await _ask_in(cluster, "scancel", *self._ours)
            if answer.status != 0:
                where = f" --clusters={cluster}" if cluster else ""
                say(f'{answer.complaint}; run "scancel{where} --name={self._name}" to end the jobs')
