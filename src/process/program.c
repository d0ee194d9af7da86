/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finds QEMU's programs and runs them. They print into files in memory, so they never block. */
#include "process/program.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "process/process.h"

static bool program_is_in(const char *folder, size_t length, const char *name, char path[PATH_MAX])
{
    return length > 0 &&
           snprintf(path, PATH_MAX, "%.*s/%s", (int)length, folder, name) < PATH_MAX &&
           access(path, X_OK) == 0;
}

int sbckpt_program_find(const sbckpt_task *task, const char *name, char path[SBCKPT_PATH_BYTES],
                        sbckpt_error *error)
{
    sbckpt_task own;
    SB_TRY(sb_options_load(&own, sizeof(own), task, error));
    for (const char *const *folder = own.program_folders; folder && *folder; folder++)
        if (program_is_in(*folder, strlen(*folder), name, path))
            return 0;
    for (const char *folder = getenv("PATH"); folder && *folder;) {
        size_t length = strcspn(folder, ":");
        if (program_is_in(folder, length, name, path))
            return 0;
        folder += length + (folder[length] == ':');
    }
    return sb_fail(error, -ENOEXEC, "%s is neither installed with cpstore nor on PATH", name);
}

static char *text_read(int fd)
{
    off_t length = lseek(fd, 0, SEEK_END);
    char *text = length < 0 ? NULL : calloc((size_t)length + 1, 1);
    if (text && pread(fd, text, (size_t)length, 0) < 0)
        *text = '\0';
    return text;
}

int sb_program_run(const char *const *argv, sb_program_result *result, sbckpt_error *error)
{
    SB_AUTO_CLOSE int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    SB_AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
    SB_AUTO_CLOSE int errors = memfd_create("errors", MFD_CLOEXEC);
    if (input < 0 || output < 0 || errors < 0)
        return sb_fail_errno(error, "cannot run %s", argv[0]);
    sb_descriptor streams[] = {
        {input, STDIN_FILENO}, {output, STDOUT_FILENO}, {errors, STDERR_FILENO}};
    pid_t pid;
    SB_TRY(sb_process_start(argv, streams, SB_COUNT(streams), &pid, error));
    int status = sb_process_wait(pid);
    if (status == -1)
        return sb_fail_errno(error, "cannot run %s", argv[0]);
    result->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    result->output = text_read(output);
    result->errors = text_read(errors);
    result->complaint =
        result->errors ? strndup(result->errors, strcspn(result->errors, "\n")) : NULL;
    if (!result->output || !result->complaint)
        return sb_fail_errno(error, "cannot read what %s printed", argv[0]);
    return 0;
}

void sb_program_result_free(sb_program_result *result)
{
    free(result->output);
    free(result->errors);
    free(result->complaint);
}

int sbckpt_program_check_qemu(const sbckpt_task *task, char path[SBCKPT_PATH_BYTES],
                              sbckpt_error *error)
{
    SB_AUTO_PROGRAM_RESULT sb_program_result ran = {0};
    SB_TRY(sbckpt_program_find(task, "qemu-system-x86_64", path, error));
    SB_TRY(sb_program_run((const char *[]){path, "-object", "help", NULL}, &ran, error));
    if (ran.status != 0)
        return sb_fail(error, -ENOEXEC, "%s does not run: %s", path, ran.complaint);
    if (!strstr(ran.output, " sbckpt\n"))
        return sb_fail(error, -ENOEXEC, "%s was built without sbckpt", path);
    return 0;
}
