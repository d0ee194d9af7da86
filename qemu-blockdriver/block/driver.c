/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Opens, reopens, hands over and closes the block driver's nodes.  All of that
 * is global state code, which runs in the main thread.  A node replaces its
 * disk only while it is drained, and a disk that a capture holds is closed only
 * once it is released.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/module.h"
#include "sbckpt/block/driver.h"
#include "system/replay.h"

static GSList *held_disks;
static bool are_all_held;
static GSList *deferred_closes;
static int close_failure;

/* A guest's private view is always writable, so a reopen needs no other. */
static bool wants_read_only(BDRVSbckptState *s, int flags)
{
    return sbqemu_node_names_series(s) ? !(flags & BDRV_O_RDWR)
                                       : sbqemu_view_is_fixed(s);
}

static int image_open(BlockDriverState *bs, int flags, sbckpt_disk **disk,
                      sbckpt_error *error)
{
    BDRVSbckptState *s = bs->opaque;
    sbckpt_disk_options options =
        SBCKPT_INIT(sbckpt_disk_options,
                    .volume = s->options->volume,
                    .drive = bs->node_name[0] == '#' ? NULL : bs->node_name,
                    .read_only = wants_read_only(s, flags),
                    .awaits_restore = flags & BDRV_O_INACTIVE);

    return sbckpt_disk_open(s->store, s->options->image, &options, disk, error);
}

static int disk_close(sbckpt_disk *disk)
{
    sbckpt_error error;
    int ret;

    if (are_all_held || g_slist_find(held_disks, disk)) {
        deferred_closes = g_slist_prepend(deferred_closes, disk);
        return 0;
    }
    ret = sbckpt_disk_close(disk, &error);
    if (ret < 0) {
        error_report("sbckpt: %s", error.message);
        close_failure = ret;
    }
    return ret;
}

/*
 * Closing a node cannot fail in QEMU, and qemu-img does not even flush first.
 * So a program whose image was not committed would still exit with 0.
 */
static void exit_status_correct(int status, void *unused)
{
    if (status == 0 && close_failure) {
        fflush(NULL);
        _exit(sbckpt_exit_status(close_failure));
    }
}

/* Before main(), so that it runs after the exit handlers of QEMU's own. */
static void __attribute__((constructor)) exit_handler_register(void)
{
    on_exit(exit_status_correct, NULL);
}

void sbqemu_disk_hold(sbckpt_disk *disk)
{
    held_disks = g_slist_prepend(held_disks, disk);
}

void sbqemu_disks_hold_all(void)
{
    are_all_held = true;
}

void sbqemu_disks_release(void)
{
    g_autoptr(GSList) deferred = g_steal_pointer(&deferred_closes);

    g_slist_free(g_steal_pointer(&held_disks));
    are_all_held = false;
    for (GSList *each = deferred; each; each = each->next) {
        disk_close(each->data);
    }
}

static int disk_replace(BDRVSbckptState *s, sbckpt_disk *disk, int flags)
{
    sbckpt_disk *old = s->disk;

    /* A replay is compared with every byte of its recording. */
    sbckpt_disk_set_skip_free(disk, s->options->skip_free &&
                                    replay_mode == REPLAY_MODE_NONE);
    s->disk = disk;
    s->is_read_only = wants_read_only(s, flags);
    return disk_close(old);
}

static int image_attach(BlockDriverState *bs, int flags, sbckpt_error *error)
{
    sbckpt_disk *disk;
    int ret = image_open(bs, flags, &disk, error);

    if (ret == 0) {
        disk_replace(bs->opaque, disk, flags);
    }
    return ret;
}

int sbqemu_node_require_image(BlockDriverState *bs, sbckpt_error *error)
{
    BDRVSbckptState *s = bs->opaque;

    return s->disk ? 0 : image_attach(bs, bs->open_flags, error);
}

int sbqemu_node_move(BlockDriverState *bs, const sbckpt_volume *volume,
                     sbckpt_error *error)
{
    BDRVSbckptState *s = bs->opaque;
    sbckpt_snapshot *snapshot = sbckpt_volume_snapshot(volume);
    sbckpt_store *store = sbckpt_snapshot_get_store(snapshot);
    sbckpt_disk *disk;
    int ret;

    if (s->disk && s->store == store) {
        ret = sbckpt_disk_move(s->disk, volume, error);
        s->is_restored |= ret == 0;
        return ret;
    }

    ret = sbckpt_disk_open(store, sbckpt_snapshot_get_info(snapshot)->id,
                           &SBCKPT_INIT(sbckpt_disk_options,
                                        .volume = sbckpt_volume_name(volume)),
                           &disk, error);
    if (ret < 0) {
        return ret;
    }
    disk_replace(s, disk, BDRV_O_RDWR);
    sbqemu_store_ref(store);
    sbqemu_store_put(s->store);
    s->store = store;
    s->is_restored = true;
    return 0;
}

static void sbqemu_close(BlockDriverState *bs)
{
    BDRVSbckptState *s = bs->opaque;

    disk_close(s->disk);
    sbqemu_store_put(s->store);
    qapi_free_BlockdevOptionsSbckpt(s->options);
    g_free(s->name);
}

static int node_connect(BlockDriverState *bs, int flags, sbckpt_error *error)
{
    BDRVSbckptState *s = bs->opaque;
    SbckptMigrationArgs *incoming = sbqemu_driver_environment.incoming;
    SbckptStoreOptions *where = qapi_BlockdevOptionsSbckpt_base(s->options);
    int ret;

    if (!where->store && incoming && incoming->store) {
        where = qapi_SbckptMigrationArgs_base(incoming);
    }
    s->store = sbqemu_driver_environment.store ?
               sbqemu_store_ref(sbqemu_driver_environment.store) :
               sbqemu_store_get(where, error);
    if (!s->store) {
        return error->code;
    }

    /* The checkpoint has the disk, even if the image is gone or ambiguous. */
    ret = image_attach(bs, flags, error);
    return incoming && (ret == -ENOENT || ret == -EINVAL) ? 0 : ret;
}

static int sbqemu_open(BlockDriverState *bs, QDict *options, int flags,
                       Error **errp)
{
    BDRVSbckptState *s = bs->opaque;
    sbckpt_error error;

    s->options = sbqemu_options_take(options, errp);
    if (!s->options) {
        return -EINVAL;
    }
    if (node_connect(bs, flags, &error) < 0) {
        sbqemu_close(bs);
        if (sbqemu_driver_environment.is_starting) {
            sbqemu_error_exit(&error);
        }
        return sbqemu_error_give(&error, errp);
    }

    qemu_co_mutex_init(&s->resize_lock);
    bs->supported_write_flags = BDRV_REQ_FUA;
    bs->supported_zero_flags = BDRV_REQ_FUA | BDRV_REQ_MAY_UNMAP |
                               BDRV_REQ_NO_FALLBACK;
    bs->supported_truncate_flags = BDRV_REQ_ZERO_WRITE;
    return 0;
}

/* A series that was opened read-only needs its writer's lease to be written. */
static int sbqemu_reopen_prepare(BDRVReopenState *state,
                                 BlockReopenQueue *queue, Error **errp)
{
    BDRVSbckptState *s = state->bs->opaque;
    sbckpt_error error;
    sbckpt_disk *disk;

    if (!s->is_read_only || !(state->flags & BDRV_O_RDWR)) {
        return 0;
    }
    if (s->is_restored) {
        error_setg(errp, "%s was restored read-only, and stays so",
                   s->options->image);
        return -EACCES;
    }
    if ((sbqemu_view_is_fixed(s) ? sbqemu_view_refuse_write(s, &error) :
         image_open(state->bs, state->flags, &disk, &error)) < 0) {
        return sbqemu_error_give(&error, errp);
    }
    state->opaque = disk;
    return 0;
}

static void sbqemu_reopen_commit(BDRVReopenState *state)
{
    if (state->opaque) {
        disk_replace(state->bs->opaque, state->opaque, state->flags);
    }
}

static void sbqemu_reopen_abort(BDRVReopenState *state)
{
    disk_close(state->opaque);
}

/*
 * An ordinary migration hands a series over: the source commits it and gives up
 * the lease here, and the destination opens it afresh below.  A private view
 * that was written to during the migration makes that fail here.
 */
static int GRAPH_RDLOCK sbqemu_inactivate(BlockDriverState *bs)
{
    BDRVSbckptState *s = bs->opaque;
    int flags = bs->open_flags | BDRV_O_INACTIVE;
    sbckpt_error error;
    sbckpt_disk *view;
    Error *err = NULL;
    int ret;

    if (!sbqemu_view_check_unwritten(bs, &err)) {
        error_reportf_err(err, "sbckpt: ");
        return -EPERM;
    }
    if (!sbckpt_disk_is_durable(s->disk)) {
        return 0;
    }
    if (sbckpt_disk_flush(s->disk, NULL, NULL, &error) < 0 ||
        image_open(bs, flags, &view, &error) < 0) {
        error_report("sbckpt: %s", error.message);
        return error.code;
    }

    /* The guest goes on from this image, with its RAM. */
    sbckpt_disk_set_skip_free(s->disk, false);

    /* @view stands in, should the image just committed fail to open. */
    ret = disk_replace(s, view, flags);
    if (ret == 0 && image_attach(bs, flags, &error) < 0) {
        error_report("sbckpt: %s", error.message);
    }
    return 0;
}

static void coroutine_fn GRAPH_RDLOCK
sbqemu_co_invalidate_cache(BlockDriverState *bs, Error **errp)
{
    BDRVSbckptState *s = bs->opaque;
    sbckpt_error error;

    if (sbqemu_node_names_series(s) && !s->is_restored &&
        image_attach(bs, bs->open_flags, &error) < 0) {
        sbqemu_error_give(&error, errp);
    }
}

static void sbqemu_refresh_limits(BlockDriverState *bs, Error **errp)
{
    bs->bl.request_alignment = 1;
    bs->bl.pdiscard_alignment = SBCKPT_PAGE_BYTES;
}

static int coroutine_fn sbqemu_co_get_info(BlockDriverState *bs,
                                           BlockDriverInfo *info)
{
    info->cluster_size = SBCKPT_PAGE_BYTES;
    return 0;
}

static char *sbqemu_dirname(BlockDriverState *bs, Error **errp)
{
    error_setg(errp, "An sbckpt image is in no directory");
    return NULL;
}

static const char *const sbqemu_strong_runtime_opts[] = {
    "image", "volume", "store", "user", "conf", "key-secret", NULL
};

static BlockDriver bdrv_sbckpt = {
    .format_name              = "sbckpt",
    .protocol_name            = "sbckpt",
    .instance_size            = sizeof(BDRVSbckptState),
    .strong_runtime_opts      = sbqemu_strong_runtime_opts,
    .create_opts              = &sbqemu_create_opts,

    .bdrv_parse_filename      = sbqemu_parse_filename,
    .bdrv_refresh_filename    = sbqemu_refresh_filename,
    .bdrv_dirname             = sbqemu_dirname,
    .bdrv_co_create           = sbqemu_co_create,
    .bdrv_co_create_opts      = sbqemu_co_create_opts,
    .bdrv_has_zero_init       = bdrv_has_zero_init_1,

    .bdrv_open                = sbqemu_open,
    .bdrv_close               = sbqemu_close,
    .bdrv_reopen_prepare      = sbqemu_reopen_prepare,
    .bdrv_reopen_commit       = sbqemu_reopen_commit,
    .bdrv_reopen_abort        = sbqemu_reopen_abort,
    .bdrv_check_perm          = sbqemu_view_check_perm,
    .bdrv_set_perm            = sbqemu_view_set_perm,
    .bdrv_inactivate          = sbqemu_inactivate,
    .bdrv_co_invalidate_cache = sbqemu_co_invalidate_cache,
    .bdrv_refresh_limits      = sbqemu_refresh_limits,
    .bdrv_co_get_info         = sbqemu_co_get_info,

    .bdrv_co_getlength        = sbqemu_co_getlength,
    .bdrv_co_preadv           = sbqemu_co_preadv,
    .bdrv_co_pwritev          = sbqemu_co_pwritev,
    .bdrv_co_pwrite_zeroes    = sbqemu_co_pwrite_zeroes,
    .bdrv_co_pdiscard         = sbqemu_co_pdiscard,
    .bdrv_co_flush_to_disk    = sbqemu_co_flush,
    .bdrv_co_block_status     = sbqemu_co_block_status,
    .bdrv_co_truncate         = sbqemu_co_truncate,
};

static void bdrv_sbckpt_init(void)
{
    bdrv_register(&bdrv_sbckpt);
}

block_init(bdrv_sbckpt_init);
