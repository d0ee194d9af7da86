/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Makes and frees a job. It may be freed at any step, and leaves no process and no lease behind. */
#include <signal.h>

#include "machine/job/internal.h"
#include "process/process.h"

int sbckpt_job_new(const char *id, const sbckpt_job_options *options, sbckpt_job **job,
                   sbckpt_error *error)
{
    sbckpt_job_options given;
    SB_TRY(sb_options_load(&given, sizeof(given), options, error));
    if (given.exact && !given.until)
        return sb_fail(error, -EINVAL, "a replay needs a snapshot at which to end");
    if (!(*job = malloc(sizeof(**job))))
        return sb_fail_memory(error);
    **job = (sbckpt_job){.options = given,
                         .given_id = id,
                         .agent_fd = -1,
                         .qemu_fd = -1,
                         .tpm = {-1, -1},
                         .qmp.fd = -1};
    (*job)->intervals = given.report ? json_array() : NULL;
    return 0;
}

int sb_job_check_command(const sbckpt_job *job, sbckpt_error *error)
{
    const sbckpt_error *first = &job->command.error;
    return first->code == 0 ? 0 : sb_fail(error, first->code, "%s", first->message);
}

void sb_job_drop_command(sbckpt_job *job)
{
    if (!job->checkpoint)
        return;
    free(SB_STEAL(job->argv));
    sb_command_close(&job->command);
    sbckpt_snapshot_close(SB_STEAL(job->checkpoint));
}

void sbckpt_job_free(sbckpt_job *job)
{
    if (!job)
        return;
    if (job->pid > 0 && kill(job->pid, SIGKILL) == 0)
        sb_process_wait(job->pid);
    sb_job_end_tpm(job);
    sb_job_drop_command(job);
    sb_close_pointer(&job->qemu_fd);
    sb_qmp_close(&job->qmp);
    json_decref(job->intervals);
    json_decref(job->failure);
    free(job->legs.items);
    free(job);
}
