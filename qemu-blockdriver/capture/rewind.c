/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Starts the thread of a rewind, and reports its end.  The rewinder is made
 * when first needed, and lasts as long as the process.
 */
#include "qemu/osdep.h"
#include "qemu/thread.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/main-thread.h"
#include "sbckpt/replay/replay.h"

static sbckpt_rewinder *rewinder;
static SbckptRewindSetting setting;
static bool is_idle = true;

/* The thread's own, while a rewind is under way. */
static struct {
    SbckptRewind request;
    char *id;
    sbckpt_rewind_options options;
    sbckpt_rewind_result result;
    sbckpt_error error;
    int ret;
} current;

static void rewind_end(void *unused)
{
    sbqemu_replay_check_taken_up(&current.error);
    g_clear_pointer(&current.id, g_free);
    is_idle = true;
    if (current.request.result) {
        *current.request.result = current.result;
    }
    current.request.done(current.request.opaque,
                         current.request.saves_first ? current.result.saved_id
                                                     : current.result.id,
                         current.ret < 0 ? &current.error : NULL);
}

static void *rewind_run(void *unused)
{
    current.ret = sbckpt_rewind(rewinder, current.id, &current.options,
                                &current.result, &current.error);
    sbqemu_main_post(rewind_end, NULL);
    return NULL;
}

/* The reference is kept, since the pager may go on reading from the store. */
static int store_choose(SbckptProducer *producer, sbckpt_error *error)
{
    sbckpt_store *store = producer ? producer->store : sbqemu_ram_store();

    store = store ? sbqemu_store_ref(store)
                  : sbqemu_drives_get_store(&(SbckptStoreOptions) { }, error);
    if (!store) {
        return error->code;
    }
    sbqemu_store_put(setting.store);
    setting.store = store;
    return 0;
}

static int rewind_prepare(SbckptProducer *producer, sbckpt_error *error)
{
    sbckpt_pager *pager;

    if (!is_idle || setting.is_cancelled) {
        return sbqemu_error_setf(error, -EBUSY, is_idle ? "QEMU is exiting" :
                                 "another rewind is under way");
    }
    if (producer && !producer->handle) {
        return sbqemu_error_setf(error, -EBUSY, "the producer is still waiting "
                                 "for the guest, or is closing");
    }
    pager = sbqemu_ram_pager(error);
    if (!pager || store_choose(producer, error) < 0) {
        return error->code;
    }
    return rewinder ? 0 : sbckpt_rewinder_new(pager, &sbqemu_rewind_host,
                                              &setting, &rewinder, error);
}

void sbqemu_rewind_start(const SbckptRewind *request, SbckptProducer *producer)
{
    sbckpt_error error;
    QemuThread thread;

    if (rewind_prepare(producer, &error) < 0) {
        request->done(request->opaque, "", &error);
        return;
    }
    is_idle = false;
    setting.keeps_vmgenid = request->keep_vmgenid == ON_OFF_AUTO_AUTO ?
                            sbqemu_generation_was_kept() :
                            request->keep_vmgenid == ON_OFF_AUTO_ON;
    setting.kernel_uses_ram = sbqemu_ram_is_used_by_kernel();
    setting.files_are_loaded = request->files_are_loaded;
    setting.dump_dir = request->dump_dir;
    setting.bookmark = request->bookmark;
    current.request = *request;
    current.id = producer && !strchr(request->id, '@') ?
                 g_strconcat(producer->options->series, "@", request->id,
                             NULL) :
                 g_strdup(request->id);
    current.options =
        SBCKPT_INIT(sbckpt_rewind_options, .store = setting.store,
                    .producer = producer ? producer->handle : NULL,
                    .saves_first = request->saves_first,
                    .kernel_uses_ram = setting.kernel_uses_ram);
    /* A page that was dropped would be fetched only to be overwritten. */
    current.options.copy_bytes =
        request->bookmark ? SBCKPT_BOOKMARK_BYTES_MAX : 0;
    current.result = SBCKPT_INIT(sbckpt_rewind_result);
    qemu_thread_create(&thread, "sbckpt-rewind", rewind_run, NULL,
                       QEMU_THREAD_DETACHED);
}

bool sbqemu_rewind_is_under_way(void)
{
    return !is_idle;
}

void sbqemu_rewind_await(void)
{
    sbqemu_main_wait(&is_idle);
}

/* Any other may be waiting for a store that is away, and loses nothing. */
void sbqemu_rewind_finish(void)
{
    setting.is_cancelled = true;
    if (sbqemu_drives_are_durable()) {
        sbqemu_rewind_await();
    }
}
