/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "disk/disk.h"
#include "reader/snapshot.h"
#include "support/disks.h"

#define TIB (1024 * SB_GIB)

static sbckpt_disk_extent status_of(sbckpt_disk *disk, uint64_t offset)
{
    sbckpt_disk_extent extent;
    uint64_t length = sbckpt_disk_size(disk) - offset;
    assert_ok(sbckpt_disk_status(disk, offset, length, &extent, NULL, NULL, &test_error));
    assert_in_range(extent.length_bytes, 1, length);
    return extent;
}

/* The models' data is random, so a page of zeros is a hole. */
static void assert_status_equal(sbckpt_disk *disk, const disk_model *model, uint64_t offset)
{
    while (offset < model->size_bytes) {
        sbckpt_disk_extent extent = status_of(disk, offset);
        for (uint64_t at = offset; at < offset + extent.length_bytes; at += SB_PAGE)
            assert_int_equal(extent.is_hole, sb_is_zero(model->bytes + at - at % SB_PAGE, SB_PAGE));
        offset += extent.length_bytes;
        assert_true(offset % SB_PAGE == 0 || offset == model->size_bytes);
    }
}

static void random_changes_agree_with_an_array(void **state)
{
    disk_rig *rig = *state;
    for (int round = 0; round < 12; round++) {
        model_fill(&rig->a, 'a');
        sbckpt_disk *disk = disk_open(rig, "base@1", "a");
        for (int step = 0; step < 100; step++) {
            model_step(&rig->a, disk, &rig->seed);
            uint8_t bytes[3 * SB_PAGE];
            uint64_t offset = test_random(&rig->seed) % rig->a.size_bytes;
            size_t length =
                sb_min(test_random(&rig->seed) % sizeof(bytes), rig->a.size_bytes - offset);
            assert_ok(disk_read(disk, offset, bytes, length));
            assert_memory_equal(bytes, rig->a.bytes + offset, length);
        }
        assert_disk_equal(disk, &rig->a);
        assert_status_equal(disk, &rig->a, round * 700);
        assert_ok(sbckpt_disk_close(disk, &test_error));
    }
    assert_latest(rig, "base", 1, false);
}

static void a_huge_sparse_disk_costs_what_was_written(void **state)
{
    disk_rig *rig = *state;
    char text[6] = "";
    assert_ok(sbckpt_disk_create(rig->store, "huge", NULL, 64 * TIB, NULL, &test_error));
    assert_fails(sbckpt_disk_create(rig->store, "huge", NULL, 1, NULL, &test_error), -EEXIST,
                 "huge");
    sbckpt_disk *disk = disk_open(rig, "huge", "disk0");
    assert_ok(disk_write(disk, 5 * TIB, "gone", 4));
    assert_ok(sbckpt_disk_zero(disk, 100, 64 * TIB - 200, NULL, NULL, &test_error));
    assert_ok(disk_write(disk, 33 * TIB - 2, "hello", 5));
    assert_int_equal(sb_slots_held_bytes(disk->overlay->live.map.slots), 2 * SB_PAGE);
    assert_ok(disk_flush(disk));
    assert_ok(sbckpt_disk_close(disk, &test_error));

    disk = disk_open(rig, "huge@2", NULL);
    assert_int_equal(status_of(disk, 0).length_bytes, 33 * TIB - SB_PAGE);
    assert_ok(disk_read(disk, 33 * TIB - 2, text, 5));
    assert_string_equal(text, "hello");
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

static void only_what_needs_the_store_is_pending(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base@1", "a");
    completion done = COMPLETION_INIT;
    uint8_t slow[SB_PAGE], quick[SB_PAGE];
    struct iovec slow_part = {slow, SB_PAGE}, quick_part = {quick, SB_PAGE};
    faults_set(rig->faults, &(fault_rule){.kinds = FAULT_BLOB_READ, .action = FAULT_HOLD});
    assert_int_equal(sbckpt_disk_read(disk, 0, &slow_part, 1, completion_note, &done, NULL),
                     SBCKPT_PENDING);
    assert_true(faults_wait_held(rig->faults, 1));
    assert_true(sbckpt_disk_is_waiting(disk));

    model_write(&rig->a, disk, SB_PAGE, SB_PAGE, &rig->seed);
    model_write(&rig->a, disk, SB_PAGE + 10, 100, &rig->seed);
    assert_ok(sbckpt_disk_read(disk, SB_PAGE, &quick_part, 1, completion_note, &done, &test_error));
    assert_ok(sbckpt_disk_discard(disk, SB_MIB, SB_MIB, completion_note, &done, &test_error));
    assert_ok(sbckpt_disk_flush(disk, completion_note, &done, &test_error));
    assert_memory_equal(quick, rig->a.bytes + SB_PAGE, SB_PAGE);

    faults_release(rig->faults, 0);
    completion_wait(&done, 1);
    assert_false(sbckpt_disk_is_waiting(disk));
    assert_memory_equal(slow, rig->a.bytes, SB_PAGE);
    assert_ok(sbckpt_disk_close(disk, &test_error));
    assert_int_equal(done.count, 1);
    assert_int_equal(done.failures, 0);
}

static void writes_to_parts_of_one_page_all_last(void **state)
{
    enum {
        PARTS = 1000,
        PART_BYTES = 37
    };
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base@1", "a");
    completion done = COMPLETION_INIT;
    static struct iovec parts[PARTS];
    test_random_fill(&rig->seed, rig->a.bytes, (size_t)PARTS * PART_BYTES);
    faults_set(rig->faults, &(fault_rule){.kinds = FAULT_BLOB_READ, .action = FAULT_HOLD});
    for (size_t i = 0; i < PARTS; i++) {
        parts[i] = (struct iovec){rig->a.bytes + i * PART_BYTES, PART_BYTES};
        assert_int_equal(
            sbckpt_disk_write(disk, i * PART_BYTES, &parts[i], 1, completion_note, &done, NULL),
            SBCKPT_PENDING);
    }
    assert_true(faults_wait_held(rig->faults, 1));
    faults_release(rig->faults, 0);
    completion_wait(&done, PARTS);
    assert_int_equal(done.failures, 0);
    assert_disk_equal(disk, &rig->a);
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

/* Writes one value over a range that others use too. Returns non-NULL if it read a mixture. */
static void *overlap_run(void *disk)
{
    uint8_t bytes[5 * SB_PAGE];
    uint64_t seed = sb_random_id();
    for (int i = 0; i < 500; i++) {
        memset(bytes, (int)test_random(&seed), sizeof(bytes));
        if (disk_write(disk, 100, bytes, sizeof(bytes)) != 0 ||
            disk_read(disk, 100, bytes, sizeof(bytes)) != 0 ||
            memcmp(bytes, bytes + 1, sizeof(bytes) - 1) != 0)
            return disk;
    }
    return NULL;
}

static void overlapping_requests_take_effect_whole(void **state)
{
    sbckpt_disk *disk = disk_open(*state, "base@1", "a");
    pthread_t threads[4];
    for (size_t i = 0; i < SB_COUNT(threads); i++)
        assert_ok(sb_thread_start(&threads[i], "overlap", overlap_run, disk, &test_error));
    for (size_t i = 0; i < SB_COUNT(threads); i++) {
        void *mixed;
        pthread_join(threads[i], &mixed);
        assert_null(mixed);
    }
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

static void a_full_spill_disk_changes_nothing(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base@1", "a");
    assert_disk_equal(disk, &rig->a);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){SB_MIB, usual.rlim_max});
    model_write(&rig->a, disk, 0, 200 * SB_PAGE, &rig->seed);
    int result = disk_write(disk, 100 * SB_PAGE + 1, rig->b.bytes, 200 * SB_PAGE);
    assert_ok(sbckpt_disk_discard(disk, 0, 150 * SB_PAGE, NULL, NULL, &test_error));
    memset(rig->a.bytes, 0, 150 * SB_PAGE);
    model_write(&rig->a, disk, SB_MIB, 200 * SB_PAGE, &rig->seed); /* the space is used again */
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(result, -ENOSPC, "SBCKPT_SPILL");
    assert_disk_equal(disk, &rig->a);
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

static atomic_int writeback_errno;

/* Takes the place of the C library's, and like the kernel reports an error once. */
int sync_file_range(int fd, off64_t offset, off64_t count, unsigned flags)
{
    (void)fd, (void)offset, (void)count, (void)flags;
    errno = atomic_exchange(&writeback_errno, 0);
    return errno ? -1 : 0;
}

static void writes_that_the_spill_disk_lost_are_errors_from_then_on(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base", "a");
    uint8_t bytes[SB_PAGE];
    assert_ok(disk_write(disk, 0, rig->b.bytes, SB_PAGE));
    writeback_errno = ENOSPC;
    assert_fails(disk_read(disk, 0, bytes, SB_PAGE), -EIO, "SBCKPT_SPILL has lost data");
    assert_fails(disk_flush(disk), -EIO, "SBCKPT_SPILL has lost data");
    assert_fails(sbckpt_disk_close(disk, &test_error), -EIO, "SBCKPT_SPILL has lost data");
    assert_volume_equal(rig, "base@latest", "a", &rig->a);
}

static void what_was_fetched_ahead_does_not_keep_an_old_base_open(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base@1", "a");
    SB_AUTO_SNAPSHOT sbckpt_snapshot *old =
        sbckpt_snapshot_ref(sbckpt_volume_snapshot(disk->overlay->live.base));
    for (uint64_t offset = 0; offset < SB_MIB; offset += SB_MIB / 4)
        assert_ok(disk_read(disk, offset, rig->a.bytes + offset, SB_MIB / 4));

    const sbckpt_volume *volume;
    SB_AUTO_SNAPSHOT sbckpt_snapshot *other = NULL;
    assert_ok(sbckpt_snapshot_open(rig->store, "base@1", &other, &test_error));
    assert_ok(sbckpt_snapshot_find_disk(other, "b", &volume, &test_error));
    assert_ok(sbckpt_disk_move(disk, volume, &test_error));
    assert_eventually(disk_read(disk, 0, rig->b.bytes, SB_PAGE) == 0 && old->holders == 1);
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

static void unreadable_data_is_an_error_and_never_zeros(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base@1", "a");
    uint8_t bytes[SB_PAGE];
    faults_set(rig->faults, &(fault_rule){.kinds = FAULT_BLOB_READ, .code = -EPERM});
    assert_fails(disk_read(disk, 0, bytes, SB_PAGE), -EPERM, "");
    assert_fails(disk_write(disk, 1, "x", 1), -EPERM, "");
    faults_set(rig->faults, NULL);
    assert_disk_equal(disk, &rig->a);
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

static void sequential_reads_are_fetched_ahead(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk = disk_open(rig, "base@1", "a");
    completion done = COMPLETION_INIT;
    unsigned pending = 0;
    uint8_t bytes[SB_PAGE];
    for (uint64_t offset = 0; offset < rig->a.size_bytes; offset += SB_PAGE) {
        if (offset == SB_MIB / 2) /* over what has been fetched already */
            model_write(&rig->a, disk, offset + 3 * SB_PAGE, SB_PAGE, &rig->seed);
        struct iovec part = {bytes, sb_min(SB_PAGE, rig->a.size_bytes - offset)};
        int result = sbckpt_disk_read(disk, offset, &part, 1, completion_note, &done, NULL);
        assert_in_range(result, 0, SBCKPT_PENDING);
        completion_wait(&done, pending += result);
        assert_memory_equal(bytes, rig->a.bytes + offset, part.iov_len);
    }
    assert_in_range(pending, 1, 40); /* of 513 */
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

static void moving_drops_writes_and_what_was_fetched_ahead(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk, *durable;
    sbckpt_snapshot *snapshot;
    const sbckpt_volume *volume;
    sbckpt_disk_options options =
        SBCKPT_INIT(sbckpt_disk_options, .drive = "a", .awaits_restore = true);
    assert_ok(sbckpt_disk_open(rig->store, "base", &options, &disk, &test_error));
    assert_false(sbckpt_disk_is_durable(disk));
    durable = disk_open(rig, "base", "a");
    for (uint64_t offset = 0; offset < SB_MIB; offset += SB_MIB / 4)
        assert_ok(disk_read(disk, offset, rig->a.bytes + offset, SB_MIB / 4));
    assert_ok(disk_write(disk, 7, "dropped", 7));
    model_write(&rig->a, durable, 7, 4, &rig->seed);

    assert_ok(sbckpt_snapshot_open(rig->store, "base@1", &snapshot, &test_error));
    assert_ok(sbckpt_snapshot_find_disk(snapshot, "b", &volume, &test_error));
    assert_ok(sbckpt_disk_move(disk, volume, &test_error));
    assert_ok(sbckpt_disk_move(durable, volume, &test_error));
    sbckpt_snapshot_close(snapshot);
    assert_disk_equal(disk, &rig->b);
    assert_disk_equal(durable, &rig->b);
    assert_volume_equal(rig, "base@2", "a", &rig->a);
    assert_ok(sbckpt_disk_close(disk, &test_error));
    assert_ok(sbckpt_disk_close(durable, &test_error));
}

static void bad_requests_are_refused(void **state)
{
    disk_rig *rig = *state;
    sbckpt_disk *disk;
    char byte;
    assert_fails(sbckpt_disk_open(rig->store, "base@1", NULL, &disk, &test_error), -EINVAL,
                 "disk/b");
    assert_fails(sbckpt_disk_open(rig->store, "base", NULL, &disk, &test_error), -EINVAL, "disk/b");
    assert_fails(sbckpt_disk_open(rig->store, "none", NULL, &disk, &test_error), -ENOENT, "none");
    assert_fails(sbckpt_disk_open(rig->store, "a b", NULL, &disk, &test_error), -EINVAL, "a b");
    disk = disk_open(rig, "base@1", "a");
    assert_fails(disk_read(disk, rig->a.size_bytes, &byte, 1), -EINVAL, "past the end");
    assert_fails(disk_write(disk, UINT64_MAX, "xy", 2), -EINVAL, "past the end");
    assert_fails(sbckpt_disk_discard(disk, 1, UINT64_MAX, NULL, NULL, &test_error), -EINVAL,
                 "past");
    assert_fails(sbckpt_disk_resize(disk, UINT64_MAX, NULL, NULL, &test_error), -EINVAL, "4 PiB");
    assert_ok(sbckpt_disk_close(disk, &test_error));

    sbckpt_disk_options options =
        SBCKPT_INIT(sbckpt_disk_options, .volume = "a", .read_only = true);
    assert_ok(sbckpt_disk_open(rig->store, "base", &options, &disk, &test_error));
    assert_fails(disk_write(disk, 0, "x", 1), -EROFS, "read-only");
    assert_fails(sbckpt_disk_resize(disk, 0, NULL, NULL, &test_error), -EROFS, "read-only");
    assert_disk_equal(disk, &rig->a);
    assert_ok(sbckpt_disk_close(disk, &test_error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DISK_TEST_ON_BOTH(random_changes_agree_with_an_array),
        DISK_TEST(a_huge_sparse_disk_costs_what_was_written),
        DISK_TEST(only_what_needs_the_store_is_pending),
        DISK_TEST(writes_to_parts_of_one_page_all_last),
        DISK_TEST(overlapping_requests_take_effect_whole),
        DISK_TEST(a_full_spill_disk_changes_nothing),
        DISK_TEST(writes_that_the_spill_disk_lost_are_errors_from_then_on),
        DISK_TEST(what_was_fetched_ahead_does_not_keep_an_old_base_open),
        DISK_TEST(unreadable_data_is_an_error_and_never_zeros),
        DISK_TEST(sequential_reads_are_fetched_ahead),
        DISK_TEST(moving_drops_writes_and_what_was_fetched_ahead),
        DISK_TEST(bad_requests_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
