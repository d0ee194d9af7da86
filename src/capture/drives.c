/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "capture/drives.h"

#include "disk/disk.h"
#include "util/error.h"

struct sb_drive {
    char *name;
    /* Tells disks apart: the source keeps it, whereas a new disk may get an old one's address. */
    const sb_overlay *overlay;
    sb_disk_source *source;
};

void sb_drives_clear(sb_drives *drives)
{
    for (size_t i = 0; i < drives->count; i++) {
        free(drives->items[i].name);
        sb_disk_source_close(drives->items[i].source);
    }
    free(drives->items);
    *drives = (sb_drives){0};
}

/* Takes the drive out of `old`, or else makes it. */
static int find_or_open(sb_drives *old, const sb_part *part, sbckpt_writer *writer, sb_drive *drive,
                        sbckpt_error *error)
{
    for (size_t i = 0; i < old->count; i++) {
        sb_drive *known = &old->items[i];
        if (known->name && known->overlay == part->disk->overlay &&
            strcmp(known->name, part->name) == 0) {
            *drive = *known;
            *known = (sb_drive){0};
            return 0;
        }
    }
    SB_AUTO_FREE char *name = strdup(part->name);
    if (!name)
        return sb_fail_memory(error);
    sb_disk_source *source;
    SB_TRY(sb_disk_source_open(part->disk, name, writer, &source, error));
    sb_disk_source_learn(source, NULL); /* a failure costs space only */
    *drive = (sb_drive){SB_STEAL(name), part->disk->overlay, source};
    return 0;
}

int sb_drives_update(sb_drives *drives, const sbckpt_parts *parts, sbckpt_writer *writer,
                     sbckpt_error *error)
{
    SB_CLEANUP(sb_drives_clear) sb_drives old = *drives;
    *drives = (sb_drives){calloc(parts->count + 1, sizeof(sb_drive)), 0};
    if (!drives->items)
        return sb_fail_memory(error);
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i].kind != SB_PART_DISK)
            continue;
        SB_TRY(find_or_open(&old, &parts->items[i], writer, &drives->items[drives->count], error));
        drives->count++;
    }
    return 0;
}

int sb_drives_cut(const sb_drives *drives, sb_cuts *cuts, sbckpt_error *error)
{
    *cuts = (sb_cuts){calloc(drives->count + 1, sizeof(sb_disk_cut *)), 0};
    if (!cuts->items)
        return sb_fail_memory(error);
    for (; cuts->count < drives->count; cuts->count++)
        SB_TRY(
            sb_disk_cut_take(drives->items[cuts->count].source, &cuts->items[cuts->count], error));
    return 0;
}

int sb_cuts_save(const sb_cuts *cuts, sbckpt_commit *commit, bool is_image, sbckpt_error *error)
{
    for (size_t i = 0; i < cuts->count; i++)
        SB_TRY(sb_disk_cut_save(cuts->items[i], commit, is_image, error));
    return 0;
}

void sb_cuts_settle(sb_cuts *cuts, const char *id)
{
    for (size_t i = 0; i < cuts->count; i++)
        sb_disk_cut_settle(cuts->items[i], id);
    free(cuts->items);
    *cuts = (sb_cuts){0};
}
