/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Starts a job's QEMU, follows its events, and turns the way that it ends into an exit status.
 *
 * QMP is all that passes between the two. QEMU builds its machine only after sbckpt-job-start, so
 * the boot files are filled while it loads and connects, and no event comes before it can be seen.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "machine/job/internal.h"
#include "process/process.h"

#define SIGNALLED 128

/* A wrapper around QEMU may leave the socket open in some other process, so its end can be silent.
 */
#define EXIT_POLL_MS 500

static int qemu_spawn(sbckpt_job *job, pid_t *pid, sbckpt_error *error)
{
    SB_AUTO_CLOSE int qemu_fd = sb_steal_fd(&job->qemu_fd);
    SB_AUTO_CLOSE int tpm_fd = sb_steal_fd(&job->tpm.qemu_fd);
    const sb_command *command = &job->command;
    sb_descriptor inherited[SB_COMMAND_FILES_MAX + 3] = {{qemu_fd, qemu_fd}};
    size_t count = 1;
    for (size_t i = 0; i < command->file_count; i++)
        inherited[count++] = (sb_descriptor){command->files[i].fd, command->files[i].fd};
    if (job->agent_fd >= 0)
        inherited[count++] = (sb_descriptor){job->agent_fd, job->agent_fd};
    if (tpm_fd >= 0)
        inherited[count++] = (sb_descriptor){tpm_fd, tpm_fd};
    return sb_process_start(job->argv, inherited, count, pid, error);
}

int sbckpt_job_start(sbckpt_job *job, sbckpt_error *error)
{
    if (!job->argv || job->qemu_fd < 0)
        return sb_fail(error, -EINVAL, "the job of %s is not prepared to start", job->given_id);
    pid_t pid;
    SB_TRY(sb_job_start_tpm(job, error));
    SB_TRY(qemu_spawn(job, &pid, error));
    sb_command_files_fill(&job->command);
    if (job->command.error.code != 0) {
        kill(pid, SIGKILL);
        sb_process_wait(pid);
        return sb_job_check_command(job, error);
    }
    /* Until now QEMU had nothing to finish, so a signal could simply end the caller. */
    job->pid = pid;
    sb_qmp_send(&job->qmp, "{\"execute\": \"sbckpt-job-start\"}");
    sb_job_drop_command(job);
    return 0;
}

bool sbckpt_job_signal(sbckpt_job *job, int number)
{
    pid_t pid = job ? job->pid : 0;
    if (pid == 0)
        return false;
    int none = 0, saved_errno = errno;
    atomic_compare_exchange_strong(&job->first_signal, &none, number);
    if (pid > 0)
        kill(pid, number);
    errno = saved_errno;
    return true;
}

/* Returns "" if there is no such string. */
static const char *text_get(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

void sb_job_note_message(sbckpt_job *job, json_t *message)
{
    const char *event = text_get(message, "event");
    json_t *data = json_object_get(message, "data");
    if (strcmp(event, "SHUTDOWN") == 0) {
        snprintf(job->shutdown_reason, sizeof(job->shutdown_reason), "%s",
                 text_get(data, "reason"));
    } else if (strcmp(event, "SBCKPT_JOB_SHUTDOWN") == 0) {
        job->host_signal = (int)json_integer_value(json_object_get(data, "host-signal"));
        job->reached_end |= json_is_true(json_object_get(data, "reached-until"));
    } else if (strcmp(event, "SBCKPT_SWAPPED_OUT") == 0) {
        snprintf(job->swapped_id, sizeof(job->swapped_id), "%s", text_get(data, "id"));
    } else if (strcmp(event, "SBCKPT_REPLAYED") == 0) {
        job->reached_end = strcmp(text_get(data, "next"), job->end.id) == 0;
        sb_job_note_interval(job, data);
    } else if (strcmp(event, "SBCKPT_JOINED") == 0) {
        sb_job_note_join(job, data);
    } else if (strcmp(event, "SBCKPT_REPLAY_FAILED") == 0 && !job->failure) {
        job->failure = json_incref(data);
    }
}

/* It is not reaped, so that no other process can get its pid while signals are passed on. */
static bool qemu_has_exited(pid_t pid, bool waits)
{
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT | (waits ? 0 : WNOHANG)) != 0)
        return errno != EINTR;
    return info.si_pid != 0;
}

/* Returns once QEMU has exited, and all that it sent is read. */
static void events_follow(sbckpt_job *job)
{
    for (bool has_exited = false;;) {
        json_auto_t *message = sb_qmp_receive(&job->qmp, has_exited ? 0 : EXIT_POLL_MS);
        if (message)
            sb_job_note_message(job, message);
        else if (has_exited)
            return;
        else
            has_exited = qemu_has_exited(job->pid, job->qmp.fd < 0);
    }
}

/* `status` is waitpid()'s. Fills the outcome's message where one is due. */
static int exit_status_decide(const sbckpt_job *job, int status, sbckpt_job_outcome *outcome)
{
    /* After a signal, this says that the last checkpoint is lost. */
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
        return WEXITSTATUS(status);
    if (job->first_signal != 0)
        return SIGNALLED + job->first_signal;
    if (WIFSIGNALED(status)) {
        snprintf(outcome->message, sizeof(outcome->message), "QEMU was ended by a signal: %s",
                 strsignal(WTERMSIG(status)));
        return SIGNALLED + WTERMSIG(status);
    }
    const char *reason = job->shutdown_reason;
    if (strcmp(reason, "host-signal") == 0)
        return SIGNALLED + job->host_signal;
    if (job->failure) {
        snprintf(outcome->message, sizeof(outcome->message), "%s",
                 text_get(job->failure, "message"));
        return EXIT_FAILURE;
    }
    if (strcmp(reason, "guest-shutdown") == 0 || job->reached_end)
        return EXIT_SUCCESS;
    if (*job->swapped_id) {
        snprintf(outcome->message, sizeof(outcome->message),
                 "the guest was swapped out to %s; restore that to go on", job->swapped_id);
        return EXIT_FAILURE;
    }
    snprintf(outcome->message, sizeof(outcome->message),
             "QEMU exited before the guest powered off%s%s", *reason ? ": " : "", reason);
    return EXIT_FAILURE;
}

void sbckpt_job_wait(sbckpt_job *job, sbckpt_job_outcome *outcome)
{
    sbckpt_job_outcome ours = {.exit_status = EXIT_FAILURE};
    if (job->pid > 0) {
        events_follow(job);
        int status = sb_process_wait(atomic_exchange(&job->pid, -1));
        if (status != -1)
            ours.exit_status = exit_status_decide(job, status, &ours);
    }
    job->exit_status = ours.exit_status;
    sb_status_store(outcome, &ours, sizeof(ours));
}

/* Of QEMU's statuses, these two speak of the store. */
int sb_job_failure_code(const sbckpt_job_outcome *outcome)
{
    return outcome->exit_status == sbckpt_exit_status(-EBADMSG)    ? -EBADMSG
           : outcome->exit_status == sbckpt_exit_status(-ENOTCONN) ? -ENOTCONN
                                                                   : -EIO;
}
