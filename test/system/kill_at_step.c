/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Preloaded into a program, kills a process at a chosen step of a group's commit. Each step
 * is a change to the catalog and then a notification, so this counts those, once the file
 * "victim" says "STEP PID". It removes the file when it strikes.
 */
#include <dlfcn.h>
#include <rados/librados.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void step_count(void)
{
    static atomic_long steps;
    char line[64], *rest;
    FILE *file = fopen("victim", "re");
    if (!file)
        return;
    if (fgets(line, sizeof(line), file) && ++steps == strtol(line, &rest, 10)) {
        pid_t victim = (pid_t)strtol(rest, NULL, 10);
        unlink("victim");
        if (victim > 1)
            kill(victim, SIGKILL);
    }
    fclose(file);
}

int rados_aio_notify(rados_ioctx_t io, const char *o, rados_completion_t completion,
                     const char *buf, int buf_len, uint64_t timeout_ms, char **reply_buffer,
                     size_t *reply_buffer_len)
{
    __typeof__(rados_aio_notify) *real = dlsym(RTLD_NEXT, "rados_aio_notify");
    step_count();
    return real(io, o, completion, buf, buf_len, timeout_ms, reply_buffer, reply_buffer_len);
}
