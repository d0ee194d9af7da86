/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * "migrate sbckpt:SERIES" takes a last checkpoint, and reports it as a
 * migration.  There is no migration thread.  The producer's threads fill in an
 * Outgoing and then post it to the main thread, which ends the migration
 * exactly once.
 */
#include "qemu/osdep.h"
#include "migration/migration-stats.h"
#include "migration/migration.h"
#include "qapi/error.h"
#include "qemu/timer.h"
#include "qemu/yank.h"
#include "qobject/json-writer.h"
#include "sbckpt/capture/pause.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/hooks.h"
#include "sbckpt/main-thread.h"

typedef struct Outgoing {
    /* Both NULL if the producer is an sbckpt object's. */
    SbckptProperties *options;
    SbckptProducer *producer;
    int64_t captured_ms;
    Error *err;
} Outgoing;

/* A guest that was continued may be migrated to the same series again. */
static char *migrated_series;

static void outgoing_free(Outgoing *outgoing)
{
    sbqemu_producer_free(outgoing->producer);
    qapi_free_SbckptProperties(outgoing->options);
    error_free(outgoing->err);
    g_free(outgoing);
}

static void record_success(MigrationState *s, Outgoing *outgoing)
{
    sbckpt_producer_status status = SBCKPT_INIT(sbckpt_producer_status);
    SbckptProducer *producer = sbqemu_producer_current();
    int64_t now_ms = qemu_clock_get_ms(QEMU_CLOCK_REALTIME);

    if (producer->handle) {
        sbckpt_producer_get_status(producer->handle, &status);
    }
    s->total_time = now_ms - s->start_time;
    s->downtime = now_ms - outgoing->captured_ms + status.pause_ns / SCALE_MS;
    stat64_set(&mig_stats.normal_pages, status.dirty_pages);
    stat64_set(&mig_stats.dirty_sync_count, status.rounds + 1);

    g_free(migrated_series);
    migrated_series = g_strdup(producer->options->series);
}

static void settled_in_main(void *opaque)
{
    MigrationState *s = migrate_get_current();
    Outgoing *outgoing = opaque;
    MigrationStatus end = MIGRATION_STATUS_COMPLETED;

    if (outgoing->err) {
        migrate_set_error(s, outgoing->err);
        end = MIGRATION_STATUS_FAILED;
    } else {
        record_success(s, outgoing);
    }
    if (s->state == MIGRATION_STATUS_CANCELLING) {
        end = MIGRATION_STATUS_CANCELLED;
    }
    sbqemu_pause_release(end == MIGRATION_STATUS_COMPLETED);

    /* Whoever sees the migration end finds the series free to write. */
    if (outgoing->producer && !outgoing->producer->handle) {
        /* QEMU is exiting, and is in the middle of closing it. */
        outgoing->producer = NULL;
        outgoing->options = NULL;
    }
    outgoing_free(outgoing);
    yank_unregister_instance(MIGRATION_YANK_INSTANCE);
    migrate_set_state(&s->state, s->state, end);
}

static void outgoing_captured(void *opaque, const char *id,
                              const sbckpt_error *failure)
{
    ((Outgoing *)opaque)->captured_ms = qemu_clock_get_ms(QEMU_CLOCK_REALTIME);
}

static void outgoing_settled(void *opaque, const char *id,
                             const sbckpt_error *failure)
{
    Outgoing *outgoing = opaque;

    if (failure) {
        sbqemu_error_give(failure, &outgoing->err);
    }
    sbqemu_main_post(settled_in_main, outgoing);
}

static bool producer_make(Outgoing *outgoing, SbckptMigrationArgs *args,
                          Error **errp)
{
    outgoing->options = g_new(SbckptProperties, 1);
    *outgoing->options = (SbckptProperties) {
        .store = g_strdup(args->store),
        .user = g_strdup(args->user),
        .conf = g_strdup(args->conf),
        .key_secret = g_strdup(args->key_secret),
        .series = g_strdup(args->name),
        .append = !g_strcmp0(args->name, migrated_series),
        .media_max = UINT64_MAX,
        .events = true,
    };
    outgoing->producer = sbqemu_producer_new(outgoing->options, errp);
    return outgoing->producer;
}

static bool producer_fits(SbckptProducer *producer, SbckptMigrationArgs *args,
                          Error **errp)
{
    sbckpt_store *store = producer->store;
    sbckpt_error error;

    if (args->store) {
        store = sbqemu_store_get(qapi_SbckptMigrationArgs_base(args), &error);
        sbqemu_store_put(store);
    }
    if (store != producer->store ||
        strcmp(args->name, producer->options->series)) {
        error_setg(errp, "the producer writes series '%s' in %s; migrate to "
                   "that, or delete the sbckpt object first",
                   producer->options->series,
                   sbckpt_store_get_info(producer->store)->location);
        return false;
    }
    return true;
}

/* One that was given, or NULL. */
static const char *restore_option(const SbckptMigrationArgs *args)
{
    return args->has_load ? "load" :
           args->has_rate ? "rate" :
           args->member ? "member" :
           args->deadline ? "deadline" :
           args->has_step_clock ? "step-clock" :
           args->has_keep_vmgenid ? "keep-vmgenid" : NULL;
}

static bool outgoing_start(Outgoing *outgoing, SbckptMigrationArgs *args,
                           Error **errp)
{
    SbckptProducer *producer = sbqemu_producer_current();
    sbckpt_save_options options =
        SBCKPT_INIT(sbckpt_save_options,
                    .kind = SBCKPT_SAVE_LAST,
                    .on_captured = outgoing_captured,
                    .on_settled = outgoing_settled,
                    .opaque = outgoing);

    if (restore_option(args)) {
        error_setg(errp, "%s= is for restoring a checkpoint",
                   restore_option(args));
        return false;
    }
    if (producer && producer->handle && !producer_fits(producer, args, errp)) {
        return false;
    }
    return (producer || producer_make(outgoing, args, errp)) &&
           sbqemu_producer_save(&options, errp);
}

void sbqemu_start_outgoing(SbckptMigrationArgs *args, Error **errp)
{
    MigrationState *s = migrate_get_current();
    Outgoing *outgoing = g_new0(Outgoing, 1);

    /* It would describe a stream, and there is none. */
    g_clear_pointer(&s->vmdesc, json_writer_free);

    if (!outgoing_start(outgoing, args, errp)) {
        outgoing_free(outgoing);
        return;
    }
    s->setup_time = qemu_clock_get_ms(QEMU_CLOCK_REALTIME) - s->start_time;
    migrate_set_state(&s->state, MIGRATION_STATUS_SETUP,
                      MIGRATION_STATUS_ACTIVE);
}
