/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The test machine as the host of a producer and of a rewinder. */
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

static int rewind_begin(void *opaque, sbckpt_snapshot *target, sbckpt_parts *parts,
                        sbckpt_error *error)
{
    (void)target, (void)error;
    list_parts(opaque, parts);
    return 0;
}

static int rewind_pause(void *opaque, sbckpt_error *error)
{
    return host_pause(opaque, SBCKPT_SAVE_NOW, error);
}

static int rewind_save(void *opaque, sbckpt_error *error)
{
    (void)opaque, (void)error;
    return 0;
}

/* As a device does that hands back its buffers, it writes to RAM. */
static void rewind_reset(void *opaque, bool undoes)
{
    (void)undoes;
    guest *vm = opaque;
    uint64_t page = test_random(&vm->seed) % GUEST_PAGES;
    *(volatile uint8_t *)guest_page(vm, page) ^= 0xff;
    vm->log[0][page / 64] |= UINT64_C(1) << (page % 64);
}

static void rewind_changed(void *opaque, size_t block, uint64_t first_page, uint64_t count)
{
    const guest *vm = opaque;
    assert_true((first_page + count) * SB_PAGE <= vm->blocks[block].size_bytes);
}

static int rewind_load(void *opaque, bool undoes, sbckpt_error *error)
{
    (void)undoes;
    guest *vm = opaque;
    (void)guest_reads_right(vm, test_random(&vm->seed) % GUEST_PAGES, 1);
    if (vm->loads_to_fail == 0)
        return 0;
    vm->loads_to_fail--;
    return sb_fail(error, -ENOEXEC, "a device says no");
}

static void rewind_resume(void *opaque, sbckpt_rewound outcome)
{
    guest *vm = opaque;
    vm->outcome = outcome;
    if (outcome == SBCKPT_REWOUND_WHOLE)
        guest_copy(vm->shadow, vm->target);
    pthread_rwlock_unlock(&vm->running);
}

int guest_rewind(guest *vm, const guest *source, const char *id, sbckpt_rewind_result *result)
{
    sbckpt_rewind_host host = SBCKPT_INIT(
        sbckpt_rewind_host, .begin = rewind_begin, .end = host_end, .log_read = host_log_read,
        .pause = rewind_pause, .save = rewind_save, .reset = rewind_reset,
        .changed = rewind_changed, .load = rewind_load, .resume = rewind_resume);
    if (!vm->rewinder)
        assert_ok(sbckpt_rewinder_new(vm->pager, &host, vm, &vm->rewinder, &test_error));
    vm->target = source->copies[strtoull(strchr(id, '@') + 1, NULL, 10)];
    vm->outcome = SBCKPT_REWOUND_NOT;
    sbckpt_rewind_options options =
        SBCKPT_INIT(sbckpt_rewind_options, .store = vm->home->store, .producer = vm->producer,
                    .copy_bytes = GUEST_COPY_PAGES * SB_PAGE);
    return sbckpt_rewind(vm->rewinder, id, &options, result, &test_error);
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
