/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "sink.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

static int fail_write(const sink *s)
{
    if (s->nbd)
        return cli_fail(s->cli, -EIO, "cannot write %s: %s", s->name, nbd_get_error());
    return cli_fail_errno(s->cli, "cannot write to %s", s->name);
}

static int stdout_open(sink *s)
{
    s->name = "standard output";
    if (s->cli->json)
        return cli_fail_usage(s->cli, "--json and the volume cannot both go to standard output");
    if (isatty(STDOUT_FILENO))
        return cli_fail_usage(s->cli, "standard output is a terminal; name a file");
    struct stat status;
    s->fd = dup(STDOUT_FILENO);
    if (s->fd < 0 || fstat(s->fd, &status) < 0)
        return fail_write(s);
    if (S_ISREG(status.st_mode) && !(fcntl(s->fd, F_GETFL) & O_APPEND) &&
        lseek(s->fd, 0, SEEK_CUR) == status.st_size)
        s->kind = SINK_FILE;
    return 0;
}

/* O_EXCL refuses one that is mounted. */
static int device_open(sink *s)
{
    s->kind = SINK_DEVICE;
    s->fd = open(s->name, O_WRONLY | O_EXCL | O_CLOEXEC);
    off_t size = s->fd < 0 ? -1 : lseek(s->fd, 0, SEEK_END);
    if (size < 0 || lseek(s->fd, 0, SEEK_SET) < 0)
        return fail_write(s);
    if ((uint64_t)size < s->size_bytes)
        return cli_fail(s->cli, -EIO, "%s is too small: it has %jd bytes, and the volume %" PRIu64,
                        s->name, (intmax_t)size, s->size_bytes);
    return 0;
}

static int file_open(sink *s, const char *container)
{
    cli *c = s->cli;
    CLI_TRY(draft_open(c, s->name, cli_flag(c, "force"), container != NULL, &s->draft));
    s->kind = container ? SINK_CONTAINER : SINK_FILE;
    if (container)
        return container_create(c, s->draft.path, container, s->size_bytes, &s->nbd);
    s->fd = dup(s->draft.fd);
    return s->fd < 0 ? fail_write(s) : 0;
}

int sink_open(cli *c, const char *path, uint64_t size_bytes, sink *s)
{
    *s = (sink){c, path, .fd = -1, .size_bytes = size_bytes};
    const char *format;
    CLI_TRY(container_format_option(c, &format));
    if (strncmp(path, "rbd:", 4) == 0)
        return cli_fail(c, -EIO, "for an RBD image: cpstore export ID - | rbd import - %s",
                        path + 4);
    bool is_stdout = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
    struct stat status;
    bool exists = !is_stdout && stat(path, &status) == 0;
    bool is_file = !is_stdout && (!exists || S_ISREG(status.st_mode));
    if (!format && is_file)
        format = container_format_of_name(path);
    const char *container = format && strcmp(format, "raw") != 0 ? format : NULL;

    if (container && !is_file)
        return cli_fail_usage(c, "%s can only be written to a file", container);
    if (is_stdout)
        return stdout_open(s);
    if (exists && (is_file || S_ISBLK(status.st_mode)) && !cli_flag(c, "force"))
        return draft_fail_exists(c, path);
    if (is_file)
        return file_open(s, container);
    if (S_ISBLK(status.st_mode))
        return device_open(s);
    s->fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return s->fd < 0 ? fail_write(s) : 0;
}

static int data_put(sink *s, const uint8_t *data, size_t length)
{
    if (s->nbd && nbd_pwrite(s->nbd, data, length, s->position, 0) < 0)
        return fail_write(s);
    for (size_t done = 0; !s->nbd && done < length;) {
        CLI_TRY(cli_check_signal(s->cli));
        ssize_t step = write(s->fd, data + done, length - done);
        if (step < 0 && errno != EINTR)
            return fail_write(s);
        done += step > 0 ? (size_t)step : 0;
    }
    s->position += length;
    return 0;
}

/* Releases the blocks if the device can do that and still read them as zeros. */
static bool device_zero(const sink *s, off_t length)
{
    off_t offset = (off_t)s->position;
    return fallocate(s->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length) == 0 ||
           fallocate(s->fd, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, offset, length) == 0;
}

static int zeros_put_until(sink *s, uint64_t offset)
{
    static uint8_t zeros[256 << 10];
    off_t length = (off_t)(offset - s->position);
    if (length == 0)
        return 0;
    if (s->kind == SINK_STREAM || (s->kind == SINK_DEVICE && !device_zero(s, length))) {
        while (s->position < offset)
            CLI_TRY(data_put(s, zeros, MIN(sizeof(zeros), offset - s->position)));
        return 0;
    }
    s->position = offset;
    return s->kind == SINK_CONTAINER || lseek(s->fd, length, SEEK_CUR) >= 0 ? 0 : fail_write(s);
}

static bool page_is_zero(const uint8_t *data, size_t left)
{
    return data[0] == 0 && memcmp(data, data + 1, MIN(left, SBCKPT_PAGE_BYTES) - 1) == 0;
}

int sink_write(sink *s, uint64_t offset, const uint8_t *data, size_t length)
{
    for (size_t start = 0, end; start < length; start = end + SBCKPT_PAGE_BYTES) {
        for (end = start; end < length && !page_is_zero(data + end, length - end);)
            end += SBCKPT_PAGE_BYTES;
        if (end > start) {
            CLI_TRY(zeros_put_until(s, offset + start));
            CLI_TRY(data_put(s, data + start, MIN(end, length) - start));
        }
    }
    return 0;
}

static void server_stop(sink *s)
{
    if (s->nbd) {
        nbd_shutdown(s->nbd, 0);
        nbd_close(s->nbd);
    }
    s->nbd = NULL;
}

int sink_finish(sink *s)
{
    CLI_TRY(zeros_put_until(s, s->size_bytes));
    if ((s->kind == SINK_FILE && ftruncate(s->fd, lseek(s->fd, 0, SEEK_CUR)) < 0) ||
        (s->kind == SINK_DEVICE && fsync(s->fd) < 0) ||
        (s->kind == SINK_CONTAINER && nbd_flush(s->nbd, 0) < 0))
        return fail_write(s);
    server_stop(s);
    CLI_TRY(cli_check_signal(s->cli));
    return s->draft.cli ? draft_publish(&s->draft) : 0;
}

void sink_close(sink *s)
{
    server_stop(s);
    cli_close(&s->fd);
    draft_close(&s->draft);
}
