/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Fetching many records at once: one multi-extent read for each pack, and packs side by side. */
#include "pack/shelf.h"

#include "util/error.h"

#define WAVE_PACKS 128
#define WAVE_BYTES (8 * SB_MIB)

typedef struct want {
    sb_ref ref;
    size_t index;
} want;

/* A frame to be read, and what is wanted from it. */
typedef struct need {
    const sb_frame_place *place;
    const want *wants;
    size_t count;
} need;

/* All that is wanted from one pack. */
typedef struct job {
    const want *wants;
    size_t count;
    const sb_directory *directory;
    sb_pack_name name;
    need *needs;
    size_t need_count, need_capacity;
    size_t bytes;
    uint8_t *buffer; /* the needed frames, one after another */
    sb_extent *extents;
} job;

typedef struct fetch {
    sb_shelf *shelf;
    sb_record_fn *on_record;
    void *opaque;
    sbckpt_error *error;
} fetch;

static int wants_fetch(const fetch *run, const want *wants, size_t count);

static sb_memo_key frame_key(const job *pack, const need *frame)
{
    return (sb_memo_key){sb_ref_at(frame->wants->ref, frame->place->first_slot),
                         pack->directory->generation};
}

static int frame_deliver(const fetch *run, const sb_frame *frame, const need *needed)
{
    for (const want *next = needed->wants; next < needed->wants + needed->count; next++) {
        const sb_record *record = sb_frame_find(frame, next->ref.slot);
        if (!record)
            return sb_shelf_damage(run->shelf, next->ref, "it lacks a record", run->error);
        SB_TRY(run->on_record(run->opaque, next->index, record, run->error));
    }
    return 0;
}

/* Delivers what is cached, and lists the frames that are not. */
static int job_plan(const fetch *run, job *pack)
{
    const sb_frame_place *last = &pack->directory->places[pack->directory->count - 1];
    for (size_t done = 0; done < pack->count;) {
        need frame = {.wants = pack->wants + done};
        frame.place = sb_directory_find(pack->directory, frame.wants->ref.slot);
        if (!frame.place)
            return sb_shelf_damage(run->shelf, frame.wants->ref, "it lacks a record", run->error);
        for (; done < pack->count; done++, frame.count++)
            if (frame.place != last && pack->wants[done].ref.slot >= frame.place[1].first_slot)
                break;

        SB_AUTO_ITEM const sb_frame *cached =
            sb_memo_get(run->shelf->frames, frame_key(pack, &frame));
        if (cached) {
            SB_TRY(frame_deliver(run, cached, &frame));
            continue;
        }
        if (!SB_ARRAY_GROW(pack->needs, pack->need_capacity, pack->need_count))
            return sb_fail_memory(run->error);
        pack->needs[pack->need_count++] = frame;
        pack->bytes += frame.place->length;
    }
    return 0;
}

/* Frames that are neighbours in the pack share an extent. */
static int job_prepare(const fetch *run, job *pack, sb_read *read)
{
    pack->name = sb_pack_name_of(pack->wants->ref);
    pack->buffer = malloc(pack->bytes);
    pack->extents = calloc(pack->need_count, sizeof(sb_extent));
    if (!pack->buffer || !pack->extents)
        return sb_fail_memory(run->error);

    size_t count = 0, filled = 0;
    for (size_t i = 0; i < pack->need_count; i++) {
        const sb_frame_place *place = pack->needs[i].place;
        if (i == 0 || place != pack->needs[i - 1].place + 1)
            pack->extents[count++] = (sb_extent){place->offset, 0, pack->buffer + filled};
        pack->extents[count - 1].length += place->length;
        filled += place->length;
    }
    *read = (sb_read){SB_AREA_DATA, pack->name.text, pack->extents, count};
    return 0;
}

static void frame_clear(void *frame)
{
    sb_frame_free(frame);
}

/* Fetches again, through the pack's new directory, the wants from one frame on. */
static int job_retry(const fetch *run, const job *pack, size_t first_need)
{
    SB_TRY(sb_shelf_recheck(run->shelf, pack->wants->ref, pack->directory, "a frame", run->error));
    for (size_t i = first_need; i < pack->need_count; i++)
        SB_TRY(wants_fetch(run, pack->needs[i].wants, pack->needs[i].count));
    return 0;
}

static int job_finish(const fetch *run, const job *pack, const sb_read *read)
{
    if (read->result != 0)
        return sb_shelf_missing(run->shelf, pack->wants->ref, run->error);

    const uint8_t *stored = pack->buffer;
    for (size_t i = 0; i < pack->need_count; i++) {
        const need *needed = &pack->needs[i];
        if ((uint64_t)needed->place->offset + needed->place->length > read->size)
            return job_retry(run, pack, i);

        sb_memo_key key = frame_key(pack, needed);
        SB_AUTO_ITEM sb_frame *frame = sb_item_new(sizeof(*frame), frame_clear);
        int code = frame ? sb_frame_parse((sb_identity){run->shelf->store_id, key.ref},
                                          (sb_bytes){stored, needed->place->length}, frame)
                         : -ENOMEM;
        if (code != 0)
            return code == -ENOMEM ? sb_fail_memory(run->error) : job_retry(run, pack, i);
        sb_memo_put(run->shelf->frames, key, frame,
                    frame->raw.capacity + frame->count * sizeof(sb_record));
        SB_TRY(frame_deliver(run, frame, needed));
        stored += needed->place->length;
    }
    return 0;
}

static int jobs_read(const fetch *run, job *jobs, size_t count)
{
    sb_read reads[WAVE_PACKS];
    size_t read_count = 0;
    for (size_t i = 0; i < count; i++)
        if (jobs[i].need_count > 0)
            SB_TRY(job_prepare(run, &jobs[i], &reads[read_count++]));
    if (read_count == 0)
        return 0;

    sb_backend *backend = run->shelf->backend;
    SB_TRY(backend->ops->blob_read(backend, reads, read_count, run->error));
    for (size_t i = 0, next = 0; i < count && next < read_count; i++) {
        if (jobs[i].need_count > 0)
            SB_TRY(job_finish(run, &jobs[i], &reads[next++]));
        free(SB_STEAL(jobs[i].buffer));
    }
    return 0;
}

static int jobs_run(const fetch *run, job *jobs, size_t count)
{
    size_t first = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        SB_TRY(job_plan(run, &jobs[i]));
        bytes += jobs[i].bytes;
        if (bytes >= WAVE_BYTES || i + 1 == count) {
            SB_TRY(jobs_read(run, jobs + first, i + 1 - first));
            first = i + 1;
            bytes = 0;
        }
    }
    return 0;
}

static int wave_run(const fetch *run, job *jobs, size_t count)
{
    sb_ref packs[WAVE_PACKS];
    const sb_directory *directories[WAVE_PACKS];
    for (size_t i = 0; i < count; i++)
        packs[i] = jobs[i].wants->ref;

    int result = sb_shelf_directories(run->shelf, packs, count, directories, run->error);
    for (size_t i = 0; i < count; i++)
        jobs[i].directory = directories[i];
    if (result == 0)
        result = jobs_run(run, jobs, count);

    for (size_t i = 0; i < count; i++) {
        sb_item_drop(jobs[i].directory);
        free(jobs[i].needs);
        free(jobs[i].buffer);
        free(jobs[i].extents);
    }
    return result;
}

/* `wants` is sorted. */
static int wants_fetch(const fetch *run, const want *wants, size_t count)
{
    job jobs[WAVE_PACKS];
    size_t job_count = 0;
    for (size_t done = 0; done < count;) {
        job *pack = &jobs[job_count++];
        *pack = (job){.wants = wants + done};
        for (; done < count && sb_ref_same_pack(wants[done].ref, pack->wants->ref); done++)
            pack->count++;
        if (job_count == WAVE_PACKS || done == count) {
            SB_TRY(wave_run(run, jobs, job_count));
            job_count = 0;
        }
    }
    return 0;
}

static int want_compare(const void *a, const void *b)
{
    return sb_ref_compare(((const want *)a)->ref, ((const want *)b)->ref);
}

int sb_shelf_fetch(sb_shelf *shelf, const sb_ref *refs, size_t count, sb_record_fn *on_record,
                   void *opaque, sbckpt_error *error)
{
    SB_AUTO_FREE want *wants = reallocarray(NULL, count + 1, sizeof(*wants));
    if (!wants)
        return sb_fail_memory(error);
    size_t want_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!sb_ref_is_hole(refs[i]))
            wants[want_count++] = (want){refs[i], i};
    qsort(wants, want_count, sizeof(*wants), want_compare);
    return wants_fetch(&(fetch){shelf, on_record, opaque, error}, wants, want_count);
}
