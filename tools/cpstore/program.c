/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *text_read(int fd)
{
    off_t length = lseek(fd, 0, SEEK_END);
    char *text = length < 0 ? NULL : calloc((size_t)length + 1, 1);
    if (text && pread(fd, text, (size_t)length, 0) < 0)
        *text = '\0';
    return text;
}

/* Returns -1 with errno set, or the wait status. */
static int spawn_and_wait(const char *path, const char *const *argv, int output, int errors)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    pid_t pid;
    int number = posix_spawn(&pid, path, &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = number;
    int status = -1;
    while (number == 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

int program_run(cli *c, const char *const *argv, program_result *result)
{
    char path[PATH_MAX];
    CLI_TRY(cli_program_find(c, argv[0], path));
    CLI_AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
    CLI_AUTO_CLOSE int errors = memfd_create("errors", MFD_CLOEXEC);
    int status = output < 0 || errors < 0 ? -1 : spawn_and_wait(path, argv, output, errors);
    if (status == -1)
        return cli_fail_errno(c, "cannot run %s", path);
    result->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    result->output = text_read(output);
    result->complaint = text_read(errors);
    if (!result->output || !result->complaint)
        return cli_fail_errno(c, "cannot read what %s printed", path);
    *strchrnul(result->complaint, '\n') = '\0';
    return 0;
}

void program_result_free(program_result *result)
{
    free(result->output);
    free(result->complaint);
    *result = (program_result){0};
}
