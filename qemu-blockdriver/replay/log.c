/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Gives QEMU the FILE that it wants for its log, backed by a recording or by a
 * snapshot's volume.  replay_file is always valid, and leads nowhere while
 * there is no log.  The replay mutex guards it and all else here.
 */
#include "qemu/osdep.h"
#include "qemu/bswap.h"
#include "qemu/units.h"
#include "sbckpt/replay/internal.h"

#define LOG_MAGIC "sbckptrr"
#define LOG_VERSION 1
#define BUFFER_BYTES (256 * KiB)

typedef struct QEMU_PACKED LogHeader {
    char magic[8];
    uint32_t version;       /* both little-endian */
    uint32_t qemu_version;
} LogHeader;

typedef struct Reader {
    const sbckpt_volume *log;
    uint64_t offset;
    SbckptLostFn *on_lost;
} Reader;

static Reader current;
static bool is_stored;
static uint32_t qemu_log_version;

bool sbqemu_replay_is_stored(void)
{
    return is_stored;
}

/* There is one such stream at a time, and the one before is closed here. */
static void file_replace(void *cookie, const char *mode,
                         cookie_io_functions_t functions)
{
    static char buffer[BUFFER_BYTES];

    if (replay_file) {
        fclose(replay_file);
    }
    replay_file = fopencookie(cookie, mode, functions);
    assert(replay_file);
    setvbuf(replay_file, buffer, _IOFBF, sizeof(buffer));
}

static ssize_t recording_write(void *recording, const char *data, size_t length)
{
    if (recording) {
        sbckpt_recording_append(recording, data, length);
    }
    return length;
}

void sbqemu_replay_log_write_to(sbckpt_recording *recording)
{
    LogHeader header = {
        .version = cpu_to_le32(LOG_VERSION),
        .qemu_version = cpu_to_le32(qemu_log_version),
    };

    memcpy(header.magic, LOG_MAGIC, sizeof(header.magic));
    file_replace(recording, "w",
                 (cookie_io_functions_t) { .write = recording_write });
    recording_write(recording, (char *)&header, sizeof(header));
}

int sbqemu_replay_log_find(sbckpt_snapshot *snapshot, uint64_t recording,
                           const sbckpt_volume **log, sbckpt_error *error)
{
    const sbckpt_info *info = sbckpt_snapshot_get_info(snapshot);

    if (!info->recording ||
        sbckpt_snapshot_find_volume(snapshot, SBCKPT_LOG_VOLUME, log, NULL) ||
        sbckpt_volume_size(*log) <= sizeof(LogHeader)) {
        return sbqemu_error_setf(error, -ENODATA, "%s has no replay log",
                                 info->id);
    }
    if (info->recording != recording) {
        return sbqemu_error_setf(error, -ENODATA, "%s is of another recording",
                                 info->id);
    }
    return 0;
}

int sbqemu_replay_log_check(const sbckpt_volume *log, sbckpt_error *error)
{
    const char *id = sbckpt_snapshot_get_info(sbckpt_volume_snapshot(log))->id;
    LogHeader header;

    if (sbckpt_volume_read(log, 0, &header, sizeof(header), error) < 0) {
        return error->code;
    }
    if (memcmp(header.magic, LOG_MAGIC, sizeof(header.magic))) {
        return sbqemu_error_setf(error, -EBADMSG,
                                 "%s: its replay log is malformed", id);
    }
    if (le32_to_cpu(header.version) != LOG_VERSION ||
        le32_to_cpu(header.qemu_version) != qemu_log_version) {
        return sbqemu_error_setf(error, -ENOTSUP, "%s has a replay log of "
                                 "version %u.%x, and this QEMU knows %u.%x", id,
                                 le32_to_cpu(header.version),
                                 le32_to_cpu(header.qemu_version), LOG_VERSION,
                                 qemu_log_version);
    }
    return 0;
}

static ssize_t reader_read(void *cookie, char *data, size_t length)
{
    Reader *reader = cookie;
    sbckpt_error error;

    length = MIN(length, sbckpt_volume_size(reader->log) - reader->offset);
    if (!length) {
        reader->on_lost("the log ends inside an event");
    }
    sbqemu_watchdog_kick(false);
    if (sbckpt_volume_read(reader->log, reader->offset, data, length, &error)) {
        sbqemu_report_error_exit(&error);
    }
    sbqemu_watchdog_kick(true);
    reader->offset += length;
    return length;
}

/* Only ftell() has a use for it. */
static int reader_seek(void *cookie, off64_t *offset, int whence)
{
    if (whence != SEEK_CUR || *offset != 0) {
        return -1;
    }
    *offset = ((Reader *)cookie)->offset;
    return 0;
}

void sbqemu_replay_log_seek(uint64_t offset)
{
    current.offset = offset;
    file_replace(&current, "r", (cookie_io_functions_t) {
        .read = reader_read, .seek = reader_seek,
    });
}

void sbqemu_replay_log_read_from(const sbckpt_volume *log, uint64_t offset,
                                 SbckptLostFn *on_lost)
{
    current = (Reader) { .log = log, .on_lost = on_lost };
    sbqemu_replay_log_seek(offset);
    replay_finish_event();
}

/* Until the guest is restored, the log is QEMU's version and then marks. */
static ssize_t marks_read(void *cookie, char *data, size_t length)
{
    static bool has_begun;

    memset(data, SBCKPT_MARK_EVENT, length);
    if (!has_begun) {
        stl_be_p(data, qemu_log_version);
        has_begun = true;
    }
    return length;
}

void sbqemu_replay_log_leave(void)
{
    file_replace(NULL, "r", (cookie_io_functions_t) { .read = marks_read });
    replay_state.instruction_count = 0;
    replay_state.read_event_id = -1;
    replay_finish_event();
}

void sbqemu_replay_log_begin(uint32_t qemu_version, bool is_read)
{
    is_stored = true;
    qemu_log_version = qemu_version;
    if (is_read) {
        file_replace(NULL, "r", (cookie_io_functions_t) { .read = marks_read });
    } else {
        sbqemu_replay_log_write_to(NULL);
    }
}
