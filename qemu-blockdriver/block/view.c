/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Who may write to a snapshot, and what may then be done with it.
 *
 * Writes to a private view last only if a producer saves them.  A guest is the
 * one writer for which that is ever meant.  So the tools get a fixed view, a
 * backing file cannot be committed to, and a view that differs from what its
 * options name is not left behind by a migration.  Any thread may ask whether
 * a view is fixed; the rest runs in the main thread.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/hooks.h"

bool sbqemu_view_is_fixed(BDRVSbckptState *s)
{
    return !sbqemu_node_names_series(s) &&
           !sbqemu_driver_environment.has_guest && !s->options->x_throwaway;
}

bool sbqemu_image_is_fixed(BlockDriverState *bs)
{
    GRAPH_RDLOCK_GUARD_MAINLOOP();
    while (bs && !sbqemu_node_state(bs)) {
        bs = bdrv_primary_bs(bs);
    }
    return bs && sbqemu_view_is_fixed(sbqemu_node_state(bs));
}

int sbqemu_view_refuse_write(BDRVSbckptState *s, sbckpt_error *error)
{
    return sbqemu_error_setf(error, -EROFS, "%s is a snapshot, and so is "
                             "read-only; write to sbckpt:NAME after \"cpstore "
                             "clone %s NAME\"", s->options->image,
                             s->options->image);
}

static bool GRAPH_RDLOCK is_backing_file(BlockDriverState *bs)
{
    BdrvChild *link;

    QLIST_FOREACH(link, &bs->parents, next_parent) {
        if (link->klass->parent_is_bds &&
            ((link->role & BDRV_CHILD_COW) || is_backing_file(link->opaque))) {
            return true;
        }
    }
    return false;
}

/* A guest's drive may become a backing file too, as it does for a backup. */
int sbqemu_view_check_perm(BlockDriverState *bs, uint64_t perm, uint64_t shared,
                           Error **errp)
{
    BDRVSbckptState *s = bs->opaque;
    sbckpt_error error;

    if (!(perm & BLK_PERM_WRITE) || s->has_had_writer ||
        sbqemu_node_names_series(s) || !is_backing_file(bs)) {
        return 0;
    }
    sbqemu_view_refuse_write(s, &error);
    return sbqemu_error_give(&error, errp);
}

void sbqemu_view_set_perm(BlockDriverState *bs, uint64_t perm, uint64_t shared)
{
    sbqemu_node_state(bs)->has_had_writer |= perm & BLK_PERM_WRITE;
}

/* NULL unless @bs is a private view that no migration hands over. */
static BDRVSbckptState *view_state(BlockDriverState *bs)
{
    BDRVSbckptState *s = sbqemu_node_state(bs);

    return s && (s->is_restored || !sbqemu_node_names_series(s)) ? s : NULL;
}

bool sbqemu_view_check_unwritten(BlockDriverState *bs, Error **errp)
{
    BDRVSbckptState *s = view_state(bs);

    if (s && !s->is_read_only && qatomic_read(&bs->write_gen)) {
        error_setg(errp, "the private view of %s has writes, which this "
                   "migration would leave behind; migrate to sbckpt:SERIES "
                   "instead", s->options->image);
        return false;
    }
    return true;
}

/* A restore moves a view, and @latest and tags move by themselves. */
static bool view_check_named(BDRVSbckptState *s, Error **errp)
{
    char origin[SBCKPT_ID_BYTES], named[SBCKPT_ID_BYTES];

    sbckpt_disk_get_origin(s->disk, origin);
    if (s->is_stand_in) {
        error_setg(errp, "drive '%s' is a view of %s, and not the file that "
                   "the destination would open; migrate to sbckpt:SERIES "
                   "instead", s->name, origin);
        return false;
    }
    if (sbckpt_snapshot_resolve(s->store, s->options->image, named, NULL) < 0 ||
        strcmp(origin, named)) {
        error_setg(errp, "the drive with image=%s is a view of %s, which the "
                   "destination would not find by that name; migrate to "
                   "sbckpt:SERIES instead", s->options->image, origin);
        return false;
    }
    return true;
}

bool sbqemu_views_can_migrate(Error **errp)
{
    SBCKPT_FOR_EACH_NODE(bs) {
        BDRVSbckptState *s = view_state(bs);

        if (s && !(sbqemu_view_check_unwritten(bs, errp) &&
                   view_check_named(s, errp))) {
            return false;
        }
    }
    return true;
}
