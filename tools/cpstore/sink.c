/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "sink.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format.h"
#include "rbd.h"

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

static int device_size_check(const sink *s)
{
    off_t size = lseek(s->fd, 0, SEEK_END);
    if (size < 0 || lseek(s->fd, 0, SEEK_SET) < 0)
        return fail_write(s);
    if ((uint64_t)size < s->size_bytes)
        return cli_fail(s->cli, -EIO, "%s is too small: it has %jd bytes, and needs %" PRIu64,
                        s->name, (intmax_t)size, s->size_bytes);
    return 0;
}

/* O_EXCL refuses a block device that is mounted. */
static int special_open(sink *s, bool is_device)
{
    s->kind = is_device ? SINK_DEVICE : SINK_STREAM;
    s->fd = open(s->name, O_WRONLY | O_CLOEXEC | O_NOCTTY | (is_device ? O_EXCL : 0));
    return s->fd < 0 ? fail_write(s) : 0;
}

static int file_open(sink *s, const char *format)
{
    cli *c = s->cli;
    CLI_TRY(draft_open(c, s->name, cli_flag(c, "force"), format != NULL, &s->draft));
    if (format)
        return container_create(c, &(container){s->name, s->draft.path, format}, s->size_bytes,
                                &s->nbd);
    s->kind = SINK_FILE;
    s->fd = dup(s->draft.fd);
    return s->fd < 0 ? fail_write(s) : 0;
}

static int spool_container_open(sink *s, const char *format)
{
    char path[PATH_MAX];
    CLI_TRY(sbckpt_spill_open(&s->spool, &s->cli->error));
    container_path_of(s->spool, path);
    return container_create(s->cli, &(container){s->name, path, format}, s->size_bytes, &s->nbd);
}

int sink_open(cli *c, const char *path, const char *format, uint64_t size_bytes, sink *s)
{
    *s = (sink){c, path, .fd = -1, .size_bytes = size_bytes, .spool = -1};
    const char *packing = format && strcmp(format, "raw") != 0 ? format : NULL;
    if (rbd_is_name(path))
        return packing ? cli_fail_usage(c, "an RBD image holds a raw disk, and not %s", packing)
                       : rbd_sink_open(c, path, size_bytes, &s->rbd);
    bool is_stdout = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
    struct stat status;
    bool exists = !is_stdout && stat(path, &status) == 0;
    bool is_file = !is_stdout && (!exists || S_ISREG(status.st_mode));
    if (exists && (is_file || S_ISBLK(status.st_mode)) && !cli_flag(c, "force"))
        return draft_fail_exists(c, path);
    if (is_file)
        return file_open(s, format ? packing : format_of_name(path));
    CLI_TRY(is_stdout ? stdout_open(s) : special_open(s, S_ISBLK(status.st_mode)));
    if (packing)
        return spool_container_open(s, packing);
    return s->kind == SINK_DEVICE ? device_size_check(s) : 0;
}

int sink_open_spool(cli *c, sink *s)
{
    *s = (sink){c, "a file in SBCKPT_SPILL", SINK_FILE, .fd = -1, .spool = -1};
    return sbckpt_spill_open(&s->fd, &c->error);
}

int sink_spool_sync(cli *c, int fd)
{
    return fdatasync(fd) == 0 ? 0 : cli_fail_errno(c, "cannot write to a file in SBCKPT_SPILL");
}

static int data_put(sink *s, const uint8_t *data, size_t length)
{
    for (size_t done = 0; done < length;) {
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
    return lseek(s->fd, length, SEEK_CUR) >= 0 ? 0 : fail_write(s);
}

static int run_put(sink *s, uint64_t offset, const uint8_t *data, size_t length)
{
    if (s->rbd)
        return rbd_sink_write(s->rbd, offset, data, length);
    if (s->nbd)
        return nbd_pwrite(s->nbd, data, length, offset, 0) < 0 ? fail_write(s) : 0;
    CLI_TRY(zeros_put_until(s, offset));
    return data_put(s, data, length);
}

bool sink_page_is_zero(const uint8_t *data, size_t left_bytes)
{
    return data[0] == 0 && memcmp(data, data + 1, MIN(left_bytes, SBCKPT_PAGE_BYTES) - 1) == 0;
}

int sink_write(sink *s, uint64_t offset, const uint8_t *data, size_t length)
{
    for (size_t start = 0, end; start < length; start = end + SBCKPT_PAGE_BYTES) {
        for (end = start; end < length && !sink_page_is_zero(data + end, length - end);)
            end += SBCKPT_PAGE_BYTES;
        if (end > start)
            CLI_TRY(run_put(s, offset + start, data + start, MIN(end, length) - start));
    }
    return 0;
}

static int spool_send(sink *s)
{
    static uint8_t chunk[1 << 20];
    CLI_TRY(sink_spool_sync(s->cli, s->spool));
    s->size_bytes = (uint64_t)lseek(s->spool, 0, SEEK_END);
    if (s->kind == SINK_DEVICE)
        CLI_TRY(device_size_check(s));
    for (uint64_t offset = 0; offset < s->size_bytes;) {
        ssize_t got = pread(s->spool, chunk, sizeof(chunk), (off_t)offset);
        if (got <= 0)
            return cli_fail_errno(s->cli, "cannot read a file in SBCKPT_SPILL");
        CLI_TRY(sink_write(s, offset, chunk, (size_t)got));
        offset += (size_t)got;
    }
    return 0;
}

static int descriptor_finish(sink *s)
{
    CLI_TRY(zeros_put_until(s, s->size_bytes));
    if ((s->kind == SINK_FILE && ftruncate(s->fd, lseek(s->fd, 0, SEEK_CUR)) < 0) ||
        (s->kind == SINK_DEVICE && fsync(s->fd) < 0))
        return fail_write(s);
    return 0;
}

int sink_finish(sink *s)
{
    if (s->rbd)
        return rbd_sink_finish(s->rbd);
    if (s->nbd && nbd_flush(s->nbd, 0) < 0)
        return fail_write(s);
    container_close(&s->nbd);
    if (s->spool >= 0)
        CLI_TRY(spool_send(s));
    if (s->fd >= 0)
        CLI_TRY(descriptor_finish(s));
    CLI_TRY(cli_check_signal(s->cli));
    return s->draft.cli ? draft_publish(&s->draft) : 0;
}

void sink_close(sink *s)
{
    rbd_sink_close(s->rbd);
    container_close(&s->nbd);
    cli_close(&s->spool);
    cli_close(&s->fd);
    draft_close(&s->draft);
}
