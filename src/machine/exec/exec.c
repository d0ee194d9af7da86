/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Connects to the agent of a running guest, or to that of a copy which is started for the purpose.
 */
#include <sys/socket.h>
#include <sys/un.h>

#include "machine/exec/command.h"
#include "machine/job/internal.h"

#define ASK_NS                                                                                     \
    SB_SECOND /* how long a silent agent is given, before QEMU is asked about its port             \
               */
#define QUIT_NS (5 * SB_SECOND)
#define POLL_MS 50
#define FD_FOLDER "/dev/fd/"

typedef struct call {
    sbckpt_exec_options options;
    sb_task task;
    sb_agent agent;
    sbckpt_job *job;
    uint64_t ask_ns; /* 0 until the guest runs */
} call;

static void call_free(call *self)
{
    sb_agent_close(&self->agent);
    sbckpt_job_free(self->job);
}

static int call_begin(call *self, const sbckpt_exec_options *options, sbckpt_error *error)
{
    SB_TRY(sb_options_load(&self->options, sizeof(self->options), options, error));
    SB_TRY(sb_task_begin(&self->task, self->options.task, error));
    uint64_t limit_ns = self->options.limit_ns;
    self->agent.task = &self->task;
    self->agent.deadline_ns = limit_ns ? sb_now_ns() + sb_min(limit_ns, INT64_MAX) : UINT64_MAX;
    return sb_guest_command_check(&self->task, self->options.command);
}

static int socket_connect(sb_agent *agent, const char *path, sbckpt_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(address.sun_path))
        return sb_fail(error, -EINVAL, "the path of a socket has at most %zu bytes",
                       sizeof(address.sun_path) - 1);
    stpcpy(address.sun_path, path);
    agent->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    while (connect(agent->fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        if (errno != EAGAIN) /* others are waiting for their turn */
            return sb_fail_errno(error, "cannot connect to %s", path);
        SB_TRY(sb_agent_rest(agent, -1, SB_SECOND));
    }
    return 0;
}

int sbckpt_exec_live(const char *path, const sbckpt_exec_options *options, int *exit_status,
                     sbckpt_error *error)
{
    SB_CLEANUP(call_free) call self = {.agent.fd = -1};
    SB_TRY(call_begin(&self, options, error));
    if (!sb_has_prefix(path, FD_FOLDER))
        SB_TRY(socket_connect(&self.agent, path, error));
    else if ((self.agent.fd = dup((int)strtol(path + strlen(FD_FOLDER), NULL, 10))) < 0)
        return sb_fail_errno(error, "cannot use %s", path);
    return sb_guest_command_run(&self.agent, &self.options, true, exit_status);
}

/* `chardevs` is the answer to query-chardev, or anything else. */
static bool port_is_closed(const json_t *chardevs)
{
    for (size_t i = 0; i < json_array_size(chardevs); i++) {
        const char *label;
        int is_open;
        if (json_unpack(json_array_get(chardevs, i), "{ss sb}", "label", &label, "frontend-open",
                        &is_open) == 0 &&
            strcmp(label, SB_AGENT_CHARDEV) == 0)
            return !is_open;
    }
    return false;
}

static int message_take(call *self, json_t *message)
{
    const char *event = json_string_value(json_object_get(message, "event"));
    sb_job_note_message(self->job, message);
    if (event && strcmp(event, "RESUME") == 0)
        self->ask_ns = sb_now_ns() + ASK_NS;
    if (event && strcmp(event, "RESET") == 0)
        return sb_fail(self->task.error, -ECONNRESET,
                       "the guest rebooted before the command ended");
    if (!self->agent.has_answered && port_is_closed(json_object_get(message, "return")))
        return sb_fail(
            self->task.error, -ENXIO,
            "its guest agent was not running; install qemu-guest-agent in the guest, and "
            "use a checkpoint from after that has started");
    return 0;
}

static int qemu_watch(void *opaque)
{
    call *self = opaque;
    for (;;) {
        json_auto_t *message = sb_qmp_receive(&self->job->qmp, 0);
        if (!message)
            break;
        SB_TRY(message_take(self, message));
    }
    if (self->job->qmp.fd < 0)
        return sb_fail(self->task.error, -ECONNRESET, "the guest ended before the command did");
    if (!self->agent.has_answered && self->ask_ns && sb_now_ns() > self->ask_ns) {
        self->ask_ns = sb_now_ns() + ASK_NS;
        sb_qmp_send(&self->job->qmp, "{\"execute\": \"query-chardev\"}");
    }
    return 0;
}

/*
 * A QEMU that quits gives back its leases and saves its hints; one that takes too long is killed.
 * If it has failed by itself, that replaces `result`.
 */
static int qemu_end(call *self, int result)
{
    sbckpt_job *job = self->job;
    sb_qmp_send(&job->qmp, "{\"execute\": \"quit\"}");
    for (uint64_t end_ns = sb_now_ns() + QUIT_NS; job->qmp.fd >= 0 && sb_now_ns() < end_ns;) {
        json_auto_t *message = sb_qmp_receive(&job->qmp, POLL_MS);
        sb_job_note_message(job, message);
    }
    if (job->qmp.fd >= 0)
        return result;
    sbckpt_job_outcome outcome = SBCKPT_INIT(sbckpt_job_outcome);
    sbckpt_job_wait(job, &outcome);
    if (result != -ECONNRESET || *job->shutdown_reason)
        return result;
    return sb_fail(self->task.error, sb_job_failure_code(&outcome), "QEMU failed%s%s",
                   *outcome.message ? ": " : "", outcome.message);
}

static int copy_use(call *self, int *exit_status)
{
    self->agent.watch = qemu_watch;
    self->agent.opaque = self;
    /* Only then is the guest's port there to be written to. */
    while (!self->ask_ns)
        SB_TRY(sb_agent_rest(&self->agent, self->job->qmp.fd, SB_SECOND));
    return sb_guest_command_run(&self->agent, &self->options, false, exit_status);
}

static int copy_start(call *self, sbckpt_store *store, const char *id, sbckpt_error *error)
{
    sbckpt_job_options given;
    SB_TRY(sb_options_load(&given, sizeof(given), self->options.job, error));
    SB_TRY(sbckpt_job_new(id,
                          &SBCKPT_INIT(sbckpt_job_options, .task = self->options.task,
                                       .arguments = given.arguments,
                                       .argument_count = given.argument_count, .store = given.store,
                                       .user = given.user),
                          &self->job, error));
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return sb_fail_errno(error, "cannot make a socket for the guest agent");
    self->agent.fd = sockets[0];
    SB_AUTO_CLOSE int theirs = sockets[1];
    self->job->agent_fd = theirs;
    SB_TRY(sbckpt_job_prepare(self->job, store, error));
    return sbckpt_job_start(self->job, error);
}

int sbckpt_exec(sbckpt_store *store, const char *id, const sbckpt_exec_options *options,
                int *exit_status, sbckpt_error *error)
{
    SB_CLEANUP(call_free) call self = {.agent.fd = -1};
    SB_TRY(call_begin(&self, options, error));
    SB_TRY(copy_start(&self, store, id, error));
    int result = qemu_end(&self, copy_use(&self, exit_status));
    if (result != 0)
        sb_error_prefix(error, "%s", self.job->id);
    return result;
}
