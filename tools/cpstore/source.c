/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "source.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATUS_QUERY_BYTES (UINT64_C(1) << 30)
#define PIPE_BYTES (1 << 20)

static int fail_read(const source *s)
{
    if (s->nbd)
        return cli_fail(s->cli, -EIO, "cannot read %s: %s", s->name, nbd_get_error());
    return cli_fail_errno(s->cli, "cannot read %s", s->name);
}

static int compression_refuse(const source *s, const uint8_t *head, size_t length)
{
    const char *program = container_detect_compression(head, length);
    if (!program)
        return 0;
    return cli_fail(s->cli, -EIO,
                    "%s is compressed; unpack it with %s first (--format raw stores it as it is)",
                    s->name, program);
}

static int fail_piped_container(const source *s, const char *format)
{
    return cli_fail(s->cli, -EIO,
                    "%s is a %s image, which can only be imported from a file that is named "
                    "(--format raw stores it as it is)",
                    s->name, format);
}

static int format_detect(source *s, const char **format)
{
    uint8_t head[CONTAINER_PROBE_BYTES], tail[CONTAINER_PROBE_BYTES];
    size_t length = MIN(sizeof(head), s->size_bytes), got;
    CLI_TRY(source_read(s, 0, head, length, &got));
    CLI_TRY(compression_refuse(s, head, length));
    *format = container_detect(head, length);
    if (!*format && length == sizeof(tail)) {
        CLI_TRY(source_read(s, s->size_bytes - length, tail, length, &got));
        *format = container_detect_trailer(tail);
    }
    return 0;
}

static int file_open(source *s, const char *path, bool is_stdin)
{
    s->fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (s->fd < 0 || fstat(s->fd, &status) < 0) {
        int result = cli_fail_errno(s->cli, "cannot open %s", s->name);
        if (strncmp(path, "rbd:", 4) == 0)
            cli_error_add(s->cli, "; for an RBD image: rbd export %s - | cpstore import - SERIES",
                          path + 4);
        return result;
    }
    if (S_ISDIR(status.st_mode))
        return cli_fail(s->cli, -EIO, "%s is a folder, and not a disk image", s->name);
    if (isatty(s->fd))
        return cli_fail_usage(s->cli, "%s is a terminal, and not a disk image", s->name);
    s->is_stream =
        !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) || lseek(s->fd, 0, SEEK_CUR) != 0;
    if (s->is_stream) {
        fcntl(s->fd, F_SETPIPE_SZ, PIPE_BYTES);
        return 0;
    }
    off_t size = lseek(s->fd, 0, SEEK_END);
    s->size_bytes = (uint64_t)size;
    posix_fadvise(s->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return size < 0 ? fail_read(s) : 0;
}

int source_open(cli *c, const char *path, source *s)
{
    bool is_stdin = strcmp(path, "-") == 0;
    *s = (source){c, is_stdin ? "standard input" : path, -1};
    const char *format;
    CLI_TRY(container_format_option(c, &format));
    CLI_TRY(file_open(s, path, is_stdin));
    s->is_trusted = format && strcmp(format, "raw") == 0;
    if (!format && !s->is_stream)
        CLI_TRY(format_detect(s, &format));
    if (!format || s->is_trusted)
        return 0;
    if (is_stdin || s->is_stream)
        return fail_piped_container(s, format);
    CLI_TRY(container_open(c, path, format, cli_flag(c, "follow-backing"), &s->nbd));
    int64_t size = nbd_get_size(s->nbd);
    s->size_bytes = (uint64_t)size;
    return size < 0 ? fail_read(s) : 0;
}

void source_close(source *s)
{
    if (s->nbd) {
        nbd_shutdown(s->nbd, 0);
        nbd_close(s->nbd);
    }
    cli_close(&s->fd);
}

typedef struct extent {
    uint32_t length;
    bool is_zero;
} extent;

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libnbd's */
static int extent_note(void *opaque, const char *context, uint64_t offset, uint32_t *entries,
                       size_t count, int *error) /* NOLINT(readability-non-const-parameter) */
{
    (void)context, (void)offset, (void)error;
    if (count >= 2)
        *(extent *)opaque = (extent){entries[0], (entries[1] & LIBNBD_STATE_ZERO) != 0};
    return 0;
}

static int container_find_data(const source *s, uint64_t offset, uint64_t *start, uint64_t *end)
{
    for (*start = offset; *start < s->size_bytes; *start = *end) {
        uint64_t length = MIN(s->size_bytes - *start, STATUS_QUERY_BYTES);
        extent first = {(uint32_t)length, false};
        if (nbd_block_status(s->nbd, length, *start, (nbd_extent_callback){extent_note, &first},
                             LIBNBD_CMD_FLAG_REQ_ONE) < 0)
            return fail_read(s);
        *end = *start + (first.length ? MIN(first.length, length) : length);
        if (!first.is_zero)
            return 0;
    }
    *end = *start;
    return 0;
}

static int fail_shrunk(const source *s)
{
    return cli_fail(s->cli, -EIO, "%s shrank while it was being read", s->name);
}

int source_find_data(source *s, uint64_t offset, uint64_t *start, uint64_t *end)
{
    if (s->nbd)
        return container_find_data(s, offset, start, end);
    off_t data = lseek(s->fd, (off_t)offset, SEEK_DATA);
    if (data < 0 && errno == ENXIO) {
        *start = *end = s->size_bytes;
        return lseek(s->fd, 0, SEEK_END) < (off_t)s->size_bytes ? fail_shrunk(s) : 0;
    }
    /* Where holes cannot be told, all is data. */
    off_t hole = data < 0 ? -1 : lseek(s->fd, data, SEEK_HOLE);
    *start = data < 0 ? offset : MIN((uint64_t)data, s->size_bytes);
    *end = hole <= data ? s->size_bytes : MIN((uint64_t)hole, s->size_bytes);
    return 0;
}

static int stream_head_check(const source *s, const uint8_t *head, size_t length)
{
    const char *format = container_detect(head, length);
    return format ? fail_piped_container(s, format) : compression_refuse(s, head, length);
}

int source_read(source *s, uint64_t offset, uint8_t *data, size_t length, size_t *got)
{
    *got = s->nbd ? length : 0;
    if (s->nbd)
        return nbd_pread(s->nbd, data, length, offset, 0) < 0 ? fail_read(s) : 0;
    for (ssize_t step = -1; *got < length && step != 0; *got += step > 0 ? (size_t)step : 0) {
        CLI_TRY(cli_check_signal(s->cli));
        step = s->is_stream ? read(s->fd, data + *got, length - *got)
                            : pread(s->fd, data + *got, length - *got, (off_t)(offset + *got));
        if (step < 0 && errno != EINTR)
            return fail_read(s);
    }
    if (!s->is_stream)
        return *got < length ? fail_shrunk(s) : 0;
    return offset == 0 && !s->is_trusted ? stream_head_check(s, data, *got) : 0;
}
