/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading a source that is open, and finding its holes. */
#include <sys/param.h>
#include <unistd.h>

#include "rbd.h"
#include "source.h"

#define STATUS_QUERY_BYTES (UINT64_C(1) << 30)

static int fail_read(const source *s)
{
    if (s->nbd)
        return cli_fail(s->cli, -EIO, "cannot read %s, which may be truncated or damaged: %s",
                        s->name, nbd_get_error());
    return cli_fail_errno(s->cli, "cannot read %s", s->name);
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
    if (s->rbd) {
        rbd_source_find_data(s->rbd, offset, start, end);
        return 0;
    }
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

/* Reads on from `*got` bytes into the range, until that is full or the file ends. */
static int file_read(source *s, uint64_t offset, uint8_t *data, size_t length, size_t *got)
{
    for (ssize_t step = -1; *got < length && step != 0; *got += step > 0 ? (size_t)step : 0) {
        CLI_TRY(cli_check_signal(s->cli));
        step = s->is_stream ? read(s->fd, data + *got, length - *got)
                            : pread(s->fd, data + *got, length - *got, (off_t)(offset + *got));
        if (step < 0 && errno != EINTR)
            return fail_read(s);
    }
    return 0;
}

static int stream_end_check(const source *s)
{
    const char *format = format_of_tail(s->tail);
    if (format)
        return cli_fail(s->cli, -EIO,
                        "%s turned out to be a %s image, which shows only at its end; give "
                        "--format %s",
                        s->name, format, format);
    return 0;
}

static int stream_read(source *s, uint64_t offset, uint8_t *data, size_t length, size_t *got)
{
    if (offset < s->head_length) {
        *got = MIN(length, s->head_length - offset);
        memcpy(data, s->head + offset, *got);
    }
    CLI_TRY(file_read(s, offset, data, length, got));
    size_t fresh = MIN(*got, sizeof(s->tail)), kept = sizeof(s->tail) - fresh;
    memmove(s->tail, s->tail + fresh, kept);
    memcpy(s->tail + kept, data + *got - fresh, fresh);
    return *got < length && s->is_guessed ? stream_end_check(s) : 0;
}

int source_read(source *s, uint64_t offset, uint8_t *data, size_t length, size_t *got)
{
    *got = s->nbd || s->rbd ? length : 0;
    if (s->nbd)
        return nbd_pread(s->nbd, data, length, offset, 0) < 0 ? fail_read(s) : 0;
    if (s->rbd)
        return rbd_source_read(s->rbd, offset, data, length);
    if (s->is_stream)
        return stream_read(s, offset, data, length, got);
    CLI_TRY(file_read(s, offset, data, length, got));
    return *got < length ? fail_shrunk(s) : 0;
}
