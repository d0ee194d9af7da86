/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The test machine as a producer's host. */
#include "support/guest.h"

#include "util/error.h"

static const char kernel[3 * SBCKPT_PAGE_BYTES + 5] = "a kernel";

static void run_hook(guest *vm, guest_hook **hook)
{
    guest_hook *run = SB_STEAL(*hook);
    if (run)
        run(vm);
}

static void list_parts(guest *vm, sbckpt_parts *parts)
{
    for (size_t i = 0; i < SB_COUNT(vm->blocks); i++)
        sbckpt_parts_add_ram(parts, &vm->blocks[i]);
    if (vm->disk)
        sbckpt_parts_add_disk(parts, "disk0", vm->disk);
}

static int host_begin(void *opaque, sbckpt_save_kind kind, sbckpt_parts *parts, sbckpt_error *error)
{
    guest *vm = opaque;
    vm->begins++;
    if (kind == SBCKPT_SAVE_TIMED && vm->is_stopped)
        return sb_fail(error, -ECANCELED, "not running");
    list_parts(vm, parts);
    sbckpt_parts_add_constant(parts, "file/kernel", kernel, sizeof(kernel));
    return 0;
}

static void host_end(void *opaque)
{
    (void)opaque;
}

static void host_log_read(void *opaque, size_t block, uint64_t first_page, uint64_t count,
                          uint64_t *bits, bool paused)
{
    (void)paused;
    guest *vm = opaque;
    for (uint64_t i = 0; i < (count + 63) / 64; i++)
        bits[i] |= atomic_exchange(&vm->log[block][first_page / 64 + i], 0);
}

static int host_pause(void *opaque, sbckpt_save_kind kind, sbckpt_error *error)
{
    (void)kind;
    guest *vm = opaque;
    if (vm->refusals_left > 0) {
        vm->refusals_left--;
        return sb_fail(error, vm->pause_refusal, "a device says no");
    }
    pthread_rwlock_wrlock(&vm->running);
    run_hook(vm, &vm->before_pause);
    vm->pauses++;
    return 0;
}

/* The devices' state is the first page of RAM, so that it can be checked too. */
static int host_save(void *opaque, sbckpt_save_kind kind, sbckpt_parts *parts, sbckpt_error *error)
{
    (void)kind, (void)error;
    guest *vm = opaque;
    list_parts(vm, parts);
    sbckpt_parts_add_bytes(parts, "state", vm->shadow, SB_PAGE + 100);
    sbckpt_parts_set_guest_time(parts, vm->pauses);
    return 0;
}

static void host_inspect(void *opaque, const char *id)
{
    guest *vm = opaque;
    const char *at = strchr(id, '@');
    uint64_t number = at ? strtoull(at + 1, NULL, 10) : 0;
    if (vm->keeps_no_copies || number >= GUEST_SNAPSHOTS_MAX)
        return;
    if (!vm->copies[number])
        vm->copies[number] = guest_array_new();
    guest_copy(vm->copies[number], vm->shadow);
}

static uint64_t host_resume(void *opaque, bool stay_stopped)
{
    guest *vm = opaque;
    if (stay_stopped)
        vm->is_stopped = true;
    run_hook(vm, &vm->after_pause);
    pthread_rwlock_unlock(&vm->running);
    return 0;
}

static void host_settled(void *opaque, const char *id, const sbckpt_error *failure)
{
    (void)id;
    guest *vm = opaque;
    (*(failure ? &vm->failures : &vm->stables))++;
}

static void host_swapped_out(void *opaque, const sbckpt_error *failure)
{
    guest *vm = opaque;
    vm->swap_outs += !failure;
}

int guest_produce(guest *vm, const char *series, sbckpt_producer_options options)
{
    options.size = sizeof(options);
    options.host = &SBCKPT_INIT(sbckpt_host, .begin = host_begin, .end = host_end,
                                .log_read = host_log_read, .pause = host_pause, .save = host_save,
                                .inspect = host_inspect, .resume = host_resume,
                                .settled = host_settled, .swapped_out = host_swapped_out);
    options.opaque = vm;
    options.pager = vm->pager;
    SB_TRY(sbckpt_producer_open(vm->home->store, series, &options, &vm->producer, &test_error));
    int result = sbckpt_producer_start(vm->producer, &test_error);
    if (result != 0)
        sbckpt_producer_close(SB_STEAL(vm->producer), NULL);
    return result;
}

int guest_close_producer(guest *vm)
{
    return sbckpt_producer_close(SB_STEAL(vm->producer), &test_error);
}

static void note_captured(void *opaque, const char *id, const sbckpt_error *failure)
{
    (void)failure;
    guest_save *save = opaque;
    snprintf(save->id, sizeof(save->id), "%s", id);
    save->captures++;
}

static void note_settled(void *opaque, const char *id, const sbckpt_error *failure)
{
    (void)id;
    guest_save *save = opaque;
    if (failure)
        save->failure = *failure;
    save->settlements++;
}

void guest_save_start(guest *vm, guest_save *save, sbckpt_save_kind kind, const char *tag)
{
    *save = (guest_save){0};
    sbckpt_save_options options =
        SBCKPT_INIT(sbckpt_save_options, .kind = kind, .tag = tag, .on_captured = note_captured,
                    .on_settled = note_settled, .opaque = save);
    assert_ok(sbckpt_producer_save(vm->producer, &options, &test_error));
}

int guest_save_wait(guest_save *save)
{
    assert_eventually(save->settlements > 0);
    assert_int_equal(save->captures, 1);
    return sb_fail_with(&test_error, &save->failure);
}

static void verify_volume(const sbckpt_snapshot *snapshot, const char *name, const void *expected,
                          size_t length)
{
    const sbckpt_volume *volume;
    assert_ok(sbckpt_snapshot_find_volume(snapshot, name, &volume, &test_error));
    assert_int_equal(sbckpt_volume_size(volume), length);
    static uint8_t stored[SB_MIB];
    for (size_t at = 0; at < length; at += sizeof(stored)) {
        size_t count = sb_min(sizeof(stored), length - at);
        assert_ok(sbckpt_volume_read(volume, at, stored, count, &test_error));
        if (memcmp(stored, (const uint8_t *)expected + at, count) != 0)
            fail_msg("%s of %s is wrong in MiB %zu", name, sbckpt_snapshot_get_info(snapshot)->id,
                     at / sizeof(stored));
    }
}

sbckpt_stats guest_verify(const guest *vm, const char *id)
{
    sbckpt_snapshot *snapshot;
    assert_ok(sbckpt_snapshot_open(vm->home->store, id, &snapshot, &test_error));
    const sbckpt_info *info = sbckpt_snapshot_get_info(snapshot);
    const uint8_t *copy = vm->copies[info->number];
    assert_int_equal(info->kind, SBCKPT_CHECKPOINT);
    verify_volume(snapshot, "ram/main", copy, GUEST_PAGES * SB_PAGE);
    verify_volume(snapshot, "ram/rom", copy + GUEST_PAGES * SB_PAGE, vm->blocks[1].size_bytes);
    verify_volume(snapshot, "state", copy, SB_PAGE + 100);
    verify_volume(snapshot, "file/kernel", kernel, sizeof(kernel));
    sbckpt_stats stats = *info->stats;
    sbckpt_snapshot_close(snapshot);
    return stats;
}

sbckpt_stats guest_checkpoint(guest *vm)
{
    guest_save save;
    guest_save_start(vm, &save, SBCKPT_SAVE_NOW, NULL);
    assert_ok(guest_save_wait(&save));
    return guest_verify(vm, save.id);
}

sbckpt_producer_status guest_status(const guest *vm)
{
    sbckpt_producer_status status = SBCKPT_INIT(sbckpt_producer_status);
    sbckpt_producer_get_status(vm->producer, &status);
    return status;
}
