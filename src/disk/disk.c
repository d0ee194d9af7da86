/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Creating, opening, moving and closing disks. */
#include "disk/disk.h"

#include <stdio.h>

#include "reader/snapshot.h"

#define REQUESTS_AT_ONCE 32

int sb_disk_choose(const sbckpt_snapshot *snapshot, const sbckpt_disk_options *options,
                   const sbckpt_volume **volume, sbckpt_error *error)
{
    if (!options->volume && options->drive &&
        sbckpt_snapshot_find_disk(snapshot, options->drive, volume, NULL) == 0)
        return 0;
    return sbckpt_snapshot_find_disk(snapshot, options->volume, volume, error);
}

static int view_open(sbckpt_disk *disk, sbckpt_store *store, const char *id,
                     const sbckpt_disk_options *options, sbckpt_error *error)
{
    SB_AUTO_SNAPSHOT sbckpt_snapshot *snapshot = NULL;
    const sbckpt_volume *volume;
    SB_TRY(sbckpt_snapshot_open(store, id, &snapshot, error));
    SB_TRY(sb_disk_choose(snapshot, options, &volume, error));
    return sb_overlay_open(volume, !options->read_only, &disk->overlay, error);
}

static int contents_open(sbckpt_disk *disk, sbckpt_store *store, const char *image,
                         const sbckpt_disk_options *options, sbckpt_error *error)
{
    if (strchr(image, '@'))
        return view_open(disk, store, image, options, error);
    SB_TRY(sbckpt_series_name_check(image, error));
    if (!options->read_only && !options->awaits_restore) {
        SB_TRY(sb_durable_open(store, image, options, &disk->durable, error));
        disk->overlay = sb_overlay_ref(disk->durable->overlay);
        return 0;
    }
    if (!options->awaits_restore)
        SB_TRY(sb_disk_replay(disk, store, image, options, error));
    if (disk->overlay)
        return 0;
    char id[SBCKPT_ID_BYTES];
    snprintf(id, sizeof(id), "%s@latest", image);
    return view_open(disk, store, id, options, error);
}

int sbckpt_disk_open(sbckpt_store *store, const char *image, const sbckpt_disk_options *options,
                     sbckpt_disk **disk, sbckpt_error *error)
{
    sbckpt_disk_options chosen = {0};
    SB_TRY(sb_options_load(&chosen, sizeof(chosen), options, error));
    sbckpt_disk *made = calloc(1, sizeof(*made));
    if (!made)
        return sb_fail_memory(error);
    made->read_only = chosen.read_only;
    made->workers = SB_WORK_QUEUE_INIT("sbckpt-disk", REQUESTS_AT_ONCE);
    made->readahead = sb_readahead_new(&made->workers);
    int result =
        made->readahead ? contents_open(made, store, image, &chosen, error) : sb_fail_memory(error);
    if (result != 0) {
        sbckpt_disk_close(made, NULL);
        return result;
    }
    *disk = made;
    return 0;
}

int sbckpt_disk_close(sbckpt_disk *disk, sbckpt_error *error)
{
    if (!disk)
        return 0;
    sb_work_queue_stop(&disk->workers);
    sb_readahead_free(disk->readahead);
    int result = sb_durable_close(disk->durable, error);
    sb_overlay_close(disk->overlay);
    free(disk);
    return result;
}

/* Other disks of the series may yet commit this one's overlay, so the view gets its own. */
static int durable_move(sbckpt_disk *disk, const sbckpt_volume *volume, sbckpt_error *error)
{
    /* The disk and its journal owner hold one reference each. Any other is a producer's. */
    if (disk->overlay->holders > 2)
        return sb_fail(error, -EBUSY, "a durable disk cannot be moved while a producer saves it");
    sb_overlay *overlay;
    SB_TRY(sb_overlay_open(volume, true, &overlay, error));
    overlay->skips_free = disk->overlay->skips_free;
    int result = sb_durable_close(SB_STEAL(disk->durable), error);
    sb_overlay_close(disk->overlay);
    disk->overlay = overlay;
    return result;
}

int sbckpt_disk_move(sbckpt_disk *disk, const sbckpt_volume *volume, sbckpt_error *error)
{
    const sbckpt_snapshot *snapshot = sbckpt_volume_snapshot(volume);
    if (sbckpt_snapshot_get_store(snapshot) != disk->overlay->store)
        return sb_fail(error, -EINVAL, "%s is not in the store of this drive, %s",
                       sbckpt_snapshot_get_info(snapshot)->id,
                       sbckpt_store_get_info(disk->overlay->store)->location);
    if (disk->durable)
        return durable_move(disk, volume, error);
    SB_AUTO_CONTENTS sb_contents contents = {volume};
    sb_overlays_reset(&disk->overlay, 1, &contents);
    return 0;
}

void sbckpt_disk_set_skip_free(sbckpt_disk *disk, bool skip_free)
{
    disk->overlay->skips_free = skip_free;
}

void sbckpt_disk_get_origin(sbckpt_disk *disk, char id[SBCKPT_ID_BYTES])
{
    SB_LOCKED(&disk->overlay->lock);
    stpcpy(id, sbckpt_snapshot_get_info(disk->overlay->live.base->snapshot)->id);
}

uint64_t sbckpt_disk_size(sbckpt_disk *disk)
{
    SB_LOCKED(&disk->overlay->lock);
    return disk->overlay->live.size_bytes;
}

sbckpt_store *sbckpt_disk_get_store(const sbckpt_disk *disk)
{
    return disk->overlay->store;
}

bool sbckpt_disk_is_durable(const sbckpt_disk *disk)
{
    return disk->durable != NULL;
}

bool sbckpt_disk_is_waiting(const sbckpt_disk *disk)
{
    return disk->pending > 0;
}

static int empty_image_commit(sbckpt_writer *writer, const char *name, uint64_t size_bytes,
                              char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    const sbckpt_snapshot *parent = sbckpt_writer_get_parent(writer);
    if (parent)
        return sb_fail(error, -EEXIST, "the series %s exists; choose another name, or remove it",
                       sbckpt_snapshot_get_info(parent)->series);
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = name, .size_bytes = size_bytes);
    SB_AUTO_COMMIT sbckpt_commit *commit = NULL;
    unsigned volume;
    SB_TRY(sbckpt_commit_begin(writer, &commit, error));
    SB_TRY(sbckpt_commit_add_volume(commit, &spec, &volume, error));
    return sbckpt_commit_finish(SB_STEAL(commit), NULL, id, error);
}

int sbckpt_disk_create(sbckpt_store *store, const char *series, const char *volume,
                       uint64_t size_bytes, char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    char name[SBCKPT_VOLUME_NAME_MAX + 2]; /* one that is cut short is still refused as too long */
    volume = volume ? volume : "disk0";
    snprintf(name, sizeof(name), "%s%s",
             sb_has_prefix(volume, SBCKPT_DISK_PREFIX) ? "" : SBCKPT_DISK_PREFIX, volume);
    sbckpt_writer *writer;
    SB_TRY(sbckpt_writer_open(store, series, NULL, &writer, error));
    int result = empty_image_commit(writer, name, size_bytes, id, error);
    sbckpt_writer_close(writer);
    return result;
}
