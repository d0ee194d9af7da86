/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Gives a job's guest a TPM of its own: an swtpm whose state is in memory, and so ends with the
 * job. QEMU loads the checkpoint's state into it.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "machine/command/internal.h"
#include "machine/job/internal.h"
#include "process/process.h"

void sb_job_connect_tpm(sbckpt_job *job)
{
    sb_command *command = &job->command;
    if (command->dry_run || !sb_command_needs_swtpm(command))
        return;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        sb_command_fail(command, -EIO, "cannot make a socket for swtpm: %s", strerror(errno));
        return;
    }
    job->tpm.swtpm_fd = ends[0];
    job->tpm.qemu_fd = ends[1];
    sb_command_user_add(command, "-chardev",
                        sb_command_text(command, "socket,id=" SB_TPM_CHARDEV ",fd=%d", ends[1]));
}

/* QEMU needs the TPM for its last checkpoint, so a signal to all of the job must not end it. */
static int spawn_deaf(const char *const *argv, const sb_descriptor *inherited, size_t count,
                      pid_t *pid, sbckpt_error *error)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = sb_process_start(argv, inherited, count, pid, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

int sb_job_start_tpm(sbckpt_job *job, sbckpt_error *error)
{
    SB_AUTO_CLOSE int control = sb_steal_fd(&job->tpm.swtpm_fd);
    if (control < 0)
        return 0;
    SB_AUTO_CLOSE int state = memfd_create("tpm", MFD_CLOEXEC);
    if (state < 0)
        return sb_fail_errno(error, "cannot make room for the TPM's state");
    sb_command *command = &job->command;
    const char *argv[] = {
        "swtpm",
        "socket",
        "--tpmstate",
        sb_command_text(command, "backend-uri=file:///proc/self/fd/%d", state),
        "--ctrl",
        sb_command_text(command, "type=unixio,clientfd=%d", control),
        sb_command_swtpm_version(command),
        NULL,
    };
    const sb_descriptor inherited[] = {{control, control}, {state, state}};
    pid_t pid;
    int result = spawn_deaf(argv, inherited, SB_COUNT(inherited), &pid, error);
    if (result == 0)
        job->tpm.pid = pid;
    else
        sb_error_prefix(error, "%s has a TPM, for which swtpm must be installed", job->id);
    return result;
}

void sb_job_end_tpm(sbckpt_job *job)
{
    sb_close_pointer(&job->tpm.swtpm_fd);
    sb_close_pointer(&job->tpm.qemu_fd);
    if (job->tpm.pid > 0) {
        kill(job->tpm.pid, SIGKILL);
        sb_process_wait(job->tpm.pid);
    }
}
