/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "capture/recording.h"

#include "capture/parts.h"
#include "util/error.h"
#include "util/file.h"
#include "writer/writer.h"

#define CHUNK_BYTES (256 * SB_KIB)

/* Commit `serial` was given so much of the log. */
typedef struct saved_log {
    uint64_t serial, length_bytes;
} saved_log;

struct sbckpt_recording {
    uint64_t id;
    int fd; /* the whole log, so that what the store loses of it can be saved again */

    /* The host's. */
    uint64_t length_bytes;
    sbckpt_error failure;

    /* The producer's: the commits that another may yet build on. */
    saved_log *saved;
    size_t saved_count, saved_capacity;
};

int sbckpt_recording_new(sbckpt_recording **recording, sbckpt_error *error)
{
    SB_AUTO_FREE sbckpt_recording *made = calloc(1, sizeof(*made));
    if (!made)
        return sb_fail_memory(error);
    SB_TRY(sb_spill_open(&made->fd, error));
    made->id = sb_random_id();
    *recording = SB_STEAL(made);
    return 0;
}

void sbckpt_recording_free(sbckpt_recording *recording)
{
    if (!recording)
        return;
    close(recording->fd);
    free(recording->saved);
    free(recording);
}

void sbckpt_recording_append(sbckpt_recording *recording, const void *data, size_t length_bytes)
{
    if (recording->failure.code != 0)
        return;
    if (sb_file_write(recording->fd, data, length_bytes, recording->length_bytes) < 0)
        (void)sb_fail_errno(&recording->failure,
                            "the recording has ended, as its log could not go to SBCKPT_SPILL");
    else
        recording->length_bytes += length_bytes;
}

void sbckpt_parts_set_recording(sbckpt_parts *parts, sbckpt_recording *recording,
                                uint64_t instructions)
{
    parts->recording =
        (sb_recording_cut){recording, recording->id, instructions, recording->length_bytes};
    if (parts->failure.code == 0)
        parts->failure = recording->failure;
}

static uint64_t length_in(const sbckpt_recording *recording, uint64_t serial)
{
    for (size_t i = 0; i < recording->saved_count; i++)
        if (recording->saved[i].serial == serial)
            return recording->saved[i].length_bytes;
    return 0;
}

static int saved_note(sbckpt_recording *recording, saved_log latest, uint64_t stable_serial,
                      sbckpt_error *error)
{
    size_t kept = 0;
    for (size_t i = 0; i < recording->saved_count; i++)
        if (recording->saved[i].serial >= stable_serial)
            recording->saved[kept++] = recording->saved[i];
    recording->saved_count = kept;
    if (!SB_ARRAY_GROW(recording->saved, recording->saved_capacity, recording->saved_count))
        return sb_fail_memory(error);
    recording->saved[recording->saved_count++] = latest;
    return 0;
}

static int tail_write(const sb_recording_cut *cut, uint64_t offset, sbckpt_commit *commit,
                      unsigned volume, sbckpt_error *error)
{
    SB_AUTO_FREE void *chunk = malloc(CHUNK_BYTES);
    if (!chunk)
        return sb_fail_memory(error);
    for (; offset < cut->length_bytes; offset += CHUNK_BYTES) {
        size_t length = sb_min(cut->length_bytes - offset, CHUNK_BYTES);
        if (sb_file_read(cut->recording->fd, chunk, length, offset) != (ssize_t)length)
            return sb_fail(error, -EIO, "cannot read the replay log back from SBCKPT_SPILL");
        SB_TRY(sbckpt_commit_write(commit, volume, offset, chunk, length, error));
    }
    return 0;
}

int sb_recording_save(const sb_recording_cut *cut, sbckpt_writer *writer, sbckpt_commit *commit,
                      sbckpt_error *error)
{
    if (!cut->recording)
        return 0;
    uint64_t shared_bytes = length_in(cut->recording, sb_commit_base_serial(commit));
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = SBCKPT_LOG_VOLUME, .size_bytes = cut->length_bytes,
                    .start = shared_bytes ? SBCKPT_START_PREVIOUS : SBCKPT_START_EMPTY);
    unsigned volume;
    SB_TRY(sbckpt_commit_add_volume(commit, &spec, &volume, error));
    SB_TRY(tail_write(cut, shared_bytes - shared_bytes % SB_PAGE, commit, volume, error));
    return saved_note(cut->recording, (saved_log){sb_commit_serial(commit), cut->length_bytes},
                      sb_writer_stable_serial(writer), error);
}
