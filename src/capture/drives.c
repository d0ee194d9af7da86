/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeps the set of drives in step with the machine and the series, and cuts them all at once. */
#include "capture/drives.h"

#include "disk/disk.h"
#include "disk/external.h"
#include "reader/snapshot.h"
#include "util/error.h"

struct sb_drive {
    char *name;
    /*
     * The overlay tells disks apart. The source keeps it alive, whereas a new sbckpt_disk may get
     * the address of one that was closed.
     */
    sb_overlay *overlay;
    sb_disk_source *source;
    sb_durable *followed;       /* if it is a durable disk of the series */
    sb_external_source outside; /* in the place of those three, for an external drive */
    bool is_listed;
};

static void drive_clear(sb_drive *drive)
{
    free(drive->name);
    sb_disk_source_close(drive->source);
    sb_durable_unfollow(drive->followed);
    sb_external_source_clear(&drive->outside);
}

void sb_drives_clear(sb_drives *drives)
{
    for (size_t i = 0; i < drives->count; i++)
        drive_clear(&drives->items[i]);
    free(drives->items);
    *drives = (sb_drives){0};
}

/* Frees the drives whose names were taken away. */
static void drives_compact(sb_drives *drives)
{
    size_t kept = 0;
    for (size_t i = 0; i < drives->count; i++) {
        if (drives->items[i].name)
            drives->items[kept++] = drives->items[i];
        else
            drive_clear(&drives->items[i]);
    }
    drives->count = kept;
}

static bool contents_are_same(const sb_drive *a, const sb_drive *b)
{
    return a->overlay == b->overlay && a->outside.external == b->outside.external;
}

/* Takes `drive` over, in the place of any that has its name or its contents. */
static int drive_put(sb_drives *drives, sb_drive *drive, sbckpt_error *error)
{
    if (!drive->name || !SB_ARRAY_GROW(drives->items, drives->capacity, drives->count))
        return sb_fail_memory(error);
    for (size_t i = 0; i < drives->count; i++) {
        sb_drive *old = &drives->items[i];
        if (contents_are_same(old, drive) || strcmp(old->name, drive->name) == 0)
            free(SB_STEAL(old->name));
    }
    drives_compact(drives);
    drives->items[drives->count++] = *drive;
    *drive = (sb_drive){0};
    return 0;
}

/* Notes that the machine still has it, if it is in the set. */
static bool drive_is_attached(sb_drives *drives, const sb_inventory_item *item)
{
    sb_drive listed = {.overlay = item->disk ? item->disk->overlay : NULL,
                       .outside.external = item->external};
    for (size_t i = 0; i < drives->count; i++) {
        sb_drive *drive = &drives->items[i];
        if (contents_are_same(drive, &listed) && drive->outside.size_bytes == item->length &&
            strcmp(drive->name, item->name) == 0)
            return drive->is_listed = true;
    }
    return false;
}

static int external_attach(sb_drives *drives, const sb_inventory_item *item, sbckpt_error *error)
{
    SB_CLEANUP(drive_clear)
    sb_drive drive = {strdup(item->name),
                      .outside = {sb_external_ref(item->external), item->length},
                      .is_listed = true};
    return drive_put(drives, &drive, error);
}

static int volume_follow(const sbckpt_volume *volume, sb_durable **durable, sbckpt_error *error)
{
    const char *series = sbckpt_snapshot_get_info(volume->snapshot)->series;
    return sb_durable_follow(volume->snapshot->store, series, volume->name, durable, error);
}

static int drive_attach(sb_drives *drives, const sb_inventory_item *item, sbckpt_writer *writer,
                        sbckpt_error *error)
{
    sbckpt_disk *disk = item->disk;
    SB_CLEANUP(drive_clear) sb_drive drive = {strdup(item->name), disk->overlay, .is_listed = true};
    if (disk->durable && sb_writer_owns(writer, sbckpt_volume_snapshot(disk->durable->volume)))
        SB_TRY(volume_follow(disk->durable->volume, &drive.followed, error));
    if (drives->count == 0 && !drive.followed)
        sbckpt_disk_get_origin(disk, drives->first_image);
    SB_TRY(sb_disk_source_open(disk, item->name, writer, &drive.source, error));
    sb_disk_source_learn(drive.source, NULL); /* a failure costs space only */
    return drive_put(drives, &drive, error);
}

/* Whether the series' disk `name` goes on as this drive, perhaps under another name. */
static bool drive_continues(const sb_drive *drive, const char *name, const sbckpt_writer *writer)
{
    if (!drive->overlay)
        return strcmp(drive->name, name) == 0;
    SB_LOCKED(&drive->overlay->lock);
    const sbckpt_volume *base = drive->overlay->live.base;
    return strcmp(drive->name, name) == 0 ||
           (strcmp(base->name, name) == 0 && sb_writer_owns(writer, base->snapshot));
}

static int volume_carry(sb_drives *drives, const sbckpt_volume *volume, sbckpt_writer *writer,
                        sbckpt_error *error)
{
    const char *name = sbckpt_volume_name(volume);
    for (size_t i = 0; i < drives->count; i++)
        if (drive_continues(&drives->items[i], name, writer))
            return 0;

    SB_CLEANUP(drive_clear) sb_drive drive = {strdup(name)};
    SB_TRY(volume_follow(volume, &drive.followed, error));
    drive.overlay = drive.followed->overlay;
    sbckpt_disk disk = {.overlay = drive.overlay, .durable = drive.followed};
    SB_TRY(sb_disk_source_open(&disk, name, writer, &drive.source, error));
    return drive_put(drives, &drive, error);
}

/*
 * If the newest snapshot is damaged, the one before tells which disks the series has. Such
 * a disk can be followed only once the damaged snapshot is removed: to go back to its older
 * contents is the user's choice, and to leave it out would let retention free it.
 */
static int volumes_carry(sb_drives *drives, sbckpt_writer *writer, sbckpt_error *error)
{
    const sbckpt_snapshot *parent = sbckpt_writer_get_parent(writer);
    SB_AUTO_SNAPSHOT sbckpt_snapshot *older = NULL;
    if (!parent) {
        SB_TRY(sbckpt_writer_open_sound(writer, &older, error));
        parent = older;
    }
    const sbckpt_volume *volume;
    for (size_t i = 0; parent && (volume = sbckpt_snapshot_volume_at(parent, i)); i++) {
        if (!sb_has_prefix(volume->name, SBCKPT_DISK_PREFIX))
            continue;
        int result = volume_carry(drives, volume, writer, error);
        if (result == -EBADMSG && older)
            sb_error_suffix(error,
                            "; to carry on with %s of %s, which this machine lacks, remove the "
                            "later snapshots with \"cpstore rm\"",
                            volume->name, older->root.id);
        SB_TRY(result);
    }
    drives->has_parents_disks = true;
    return 0;
}

static void absent_drop(sb_drives *drives)
{
    for (size_t i = 0; i < drives->count; i++) {
        sb_drive *drive = &drives->items[i];
        if (!drive->is_listed &&
            (drive->outside.external || sb_has_prefix(drive->name, SBCKPT_MEDIUM_PREFIX)))
            free(SB_STEAL(drive->name));
    }
    drives_compact(drives);
}

int sb_drives_update(sb_drives *drives, const sbckpt_parts *inventory, sbckpt_writer *writer,
                     sbckpt_error *error)
{
    for (size_t i = 0; i < drives->count; i++)
        drives->items[i].is_listed = false;
    for (size_t i = 0; i < inventory->count; i++) {
        const sb_inventory_item *item = &inventory->items[i];
        if (item->kind == SB_INVENTORY_DISK && !drive_is_attached(drives, item))
            SB_TRY(drive_attach(drives, item, writer, error));
        else if (item->kind == SB_INVENTORY_EXTERNAL && !drive_is_attached(drives, item))
            SB_TRY(external_attach(drives, item, error));
    }
    absent_drop(drives);
    return drives->has_parents_disks ? 0 : volumes_carry(drives, writer, error);
}

int sb_drives_cut(const sb_drives *drives, const sbckpt_commit *commit, sb_cuts *cuts,
                  sbckpt_error *error)
{
    *cuts = (sb_cuts){calloc(drives->count + 1, sizeof(sb_disk_cut *)), 0};
    if (!cuts->items)
        return sb_fail_memory(error);
    for (size_t i = 0; i < drives->count; i++) {
        const sb_drive *drive = &drives->items[i];
        if (drive->outside.external) {
            sb_external_cut(&drive->outside, commit);
            continue;
        }
        SB_TRY(sb_disk_cut_take(drive->source, &cuts->items[cuts->count], error));
        cuts->count++;
    }
    return 0;
}

int sb_drives_save_externals(sb_drives *drives, sbckpt_writer *writer, sbckpt_commit *commit,
                             sbckpt_error *error)
{
    for (size_t i = 0; i < drives->count; i++) {
        sb_drive *drive = &drives->items[i];
        if (drive->outside.external)
            SB_TRY(sb_external_save(&drive->outside, writer, commit, drive->name, error));
    }
    return 0;
}

void sb_drives_end_externals(const sb_drives *drives)
{
    for (size_t i = 0; i < drives->count; i++)
        if (drives->items[i].outside.external)
            sb_external_end(&drives->items[i].outside);
}

void sb_cuts_settle(sb_cuts *cuts, const char *id)
{
    for (size_t i = 0; i < cuts->count; i++)
        sb_disk_cut_settle(cuts->items[i], id);
    free(cuts->items);
    *cuts = (sb_cuts){0};
}
