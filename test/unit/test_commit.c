/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What COMMIT and CLONE store, and what they cost. */
/* Label: threaded */
#include "support/faults.h"
#include "support/stores.h"

#define TIB (SB_GIB << 10)

/* Has a distinct page at each of `count` places, spread evenly over the volume. */
static void sparse_put(sbckpt_writer *writer, const char *id, uint64_t size_bytes, uint64_t count)
{
    uint64_t page[SB_PAGE / 8] = {0};
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_EMPTY, size_bytes);
    for (uint64_t i = 0; i < count; i++) {
        page[0] = i + 1;
        assert_ok(
            sbckpt_commit_write(commit, 0, size_bytes / count * i, page, SB_PAGE, &test_error));
    }
    commit_finish(commit, id);
}

static uint64_t word_at(sbckpt_snapshot *snapshot, uint64_t offset)
{
    uint64_t word;
    const sbckpt_volume *volume;
    assert_ok(sbckpt_snapshot_find_disk(snapshot, NULL, &volume, &test_error));
    assert_ok(sbckpt_volume_read(volume, offset, &word, sizeof(word), &test_error));
    return word;
}

static fault_counts clone_cost(const char *backend, uint64_t size_bytes)
{
    sbckpt_store *store = store_create(backend);
    faults *meter = faults_attach(store->backend);
    sbckpt_writer *writer = writer_open(store, "source");
    sparse_put(writer, "source@1", size_bytes, 512);
    sbckpt_writer_close(writer);

    char id[SBCKPT_ID_BYTES];
    sbckpt_snapshot *snapshot;
    assert_ok(sbckpt_snapshot_open(store, "source@1", &snapshot, &test_error));
    faults_reset_counts(meter);
    assert_ok(sbckpt_snapshot_clone(snapshot, "copy", id, &test_error));
    fault_counts cost = faults_counts(meter);
    assert_fails(sbckpt_snapshot_clone(snapshot, "copy", id, &test_error), -EEXIST, "copy exists");
    sbckpt_snapshot_close(snapshot);

    assert_ok(sbckpt_snapshot_open(store, "copy@1", &snapshot, &test_error));
    assert_string_equal(sbckpt_snapshot_get_info(snapshot)->parent, "source@1");
    assert_int_equal(word_at(snapshot, size_bytes / 512 * 511), 512);
    sbckpt_snapshot_close(snapshot);
    sbckpt_store_close(store);
    return cost;
}

static void a_clone_writes_one_small_object_whatever_the_size(void **backend)
{
    const uint64_t sizes[] = {SB_GIB, TIB};
    for (size_t i = 0; i < SB_COUNT(sizes); i++) {
        fault_counts cost = clone_cost(*backend, sizes[i]);
        assert_int_equal(cost.blob_writes, 1);
        assert_in_range(cost.blob_bytes_written, 1, 256);
        assert_int_equal(cost.blob_reads, 0);
    }
}

static void a_commit_of_one_page_writes_kilobytes(void **backend)
{
    sbckpt_store *store = store_create(*backend);
    faults *meter = faults_attach(store->backend);
    sbckpt_writer *writer = writer_open(store, "big");
    sparse_put(writer, "big@1", TIB, 2048);

    SB_AUTO_FREE uint8_t *page = random_bytes(1, SB_PAGE);
    faults_reset_counts(meter);
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_PREVIOUS, TIB);
    assert_ok(sbckpt_commit_write(commit, 0, TIB / 2 + SB_PAGE, page, SB_PAGE, &test_error));
    commit_finish(commit, "big@2");
    fault_counts cost = faults_counts(meter);
    assert_int_equal(cost.blob_writes, 1);
    assert_in_range(cost.blob_bytes_written, SB_PAGE, 6 * SB_KIB);
    assert_int_equal(stats_of(store, "big@2").stored_bytes, cost.blob_bytes_written);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

static void a_commit_may_touch_more_nodes_than_it_keeps_open(void **state)
{
    (void)state;
    const uint64_t count = 16384;
    sbckpt_store *store = store_create("dir");
    sbckpt_writer *writer = writer_open(store, "wide");
    sparse_put(writer, "wide@1", TIB, count);
    sbckpt_writer_close(writer);

    sbckpt_snapshot *snapshot;
    sbckpt_store *reader = store_reopen(store);
    assert_ok(sbckpt_snapshot_open(reader, "wide@1", &snapshot, &test_error));
    for (uint64_t i = 0; i < count; i += 7)
        assert_int_equal(word_at(snapshot, TIB / count * i), i + 1);
    sbckpt_snapshot_close(snapshot);
    sbckpt_store_close(reader);
    sbckpt_store_close(store);
}

static void pages_are_holes_duplicates_deltas_or_whole(void **state)
{
    (void)state;
    const size_t size = 8 * SB_PAGE;
    SB_AUTO_FREE uint8_t *data = random_bytes(1, size);
    sbckpt_store *store = store_create("dir");
    sbckpt_writer *writer = writer_open(store, "s");
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_EMPTY, size);
    assert_ok(sbckpt_commit_write(commit, 0, 0, data, size, &test_error));
    commit_finish(commit, "s@1");

    memset(data, 0, SB_PAGE);
    memcpy(data + SB_PAGE, data + 7 * SB_PAGE, SB_PAGE);
    for (size_t page = 2; page < 5; page++)
        data[page * SB_PAGE + 100]++;
    commit = commit_begin(writer, SBCKPT_START_PREVIOUS, size);
    assert_ok(sbckpt_commit_write(commit, 0, 0, data, 6 * SB_PAGE, &test_error));
    commit_finish(commit, "s@2");

    sbckpt_stats stats = stats_of(store, "s@2");
    assert_int_equal(stats.zero_pages, 1);
    assert_int_equal(stats.duplicate_pages, 2); /* the copy, and the one that did not change */
    assert_int_equal(stats.delta_pages, 3);
    assert_int_equal(stats.whole_pages, 0);
    assert_in_range(stats.stored_bytes, 1, 512);
    assert_image(store, "s@2", data, size);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

static void comparing_with_an_origin_stores_only_the_difference(void **state)
{
    (void)state;
    const size_t size = 96 * SB_MIB; /* more pages than the dedup index learns */
    SB_AUTO_FREE uint8_t *data = random_bytes(2, size);
    sbckpt_store *store = store_create("dir");
    image_put(store, "s@1", data, size);

    sbckpt_writer *writer;
    assert_ok(sbckpt_writer_open(store, "s", &SBCKPT_INIT(sbckpt_writer_options, .memory_bytes = 1),
                                 &writer, &test_error));
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = TEST_VOLUME, .size_bytes = size,
                    .start = SBCKPT_START_ORIGIN, .compare = true);
    spec.origin = sbckpt_snapshot_volume_at(sbckpt_writer_get_parent(writer), 0);
    unsigned volume;
    sbckpt_commit *commit;
    data[size - 1]++;
    assert_ok(sbckpt_commit_begin(writer, &commit, &test_error));
    assert_ok(sbckpt_commit_add_volume(commit, &spec, &volume, &test_error));
    assert_ok(sbckpt_commit_write(commit, volume, 0, data, size, &test_error));
    commit_finish(commit, "s@2");

    assert_int_equal(stats_of(store, "s@2").whole_pages, 1);
    assert_image(store, "s@2", data, size);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

static void what_was_cut_off_does_not_come_back(void **state)
{
    (void)state;
    const size_t size = 2 * SB_MIB;
    SB_AUTO_FREE uint8_t *data = random_bytes(3, size);
    sbckpt_store *store = store_create("dir");
    image_put(store, "s@1", data, size);

    sbckpt_writer *writer = writer_open(store, "s");
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_PREVIOUS, 5000);
    assert_fails(sbckpt_commit_finish(commit, NULL, NULL, &test_error), -EINVAL, "inside a page");
    commit = commit_begin(writer, SBCKPT_START_PREVIOUS, 5000);
    assert_ok(sbckpt_commit_write(commit, 0, SB_PAGE, data + SB_PAGE, 5000 - SB_PAGE, &test_error));
    commit_finish(commit, "s@2");
    commit_finish(commit_begin(writer, SBCKPT_START_PREVIOUS, size), "s@3");

    memset(data + 5000, 0, size - 5000);
    assert_image(store, "s@3", data, size);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

static void bad_ranges_and_volumes_are_refused(void **state)
{
    (void)state;
    uint8_t page[SB_PAGE] = {1};
    unsigned volume;
    sbckpt_store *store = store_create("dir");
    sbckpt_writer *writer = writer_open(store, "s");
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_EMPTY, 2 * SB_PAGE);
    assert_fails(sbckpt_commit_write(commit, 0, 1, page, SB_PAGE, &test_error), -EINVAL, "whole");
    assert_fails(sbckpt_commit_write(commit, 0, 0, page, 512, &test_error), -EINVAL, "whole");
    assert_fails(sbckpt_commit_zero(commit, 0, SB_PAGE, -SB_PAGE, &test_error), -EINVAL, "whole");
    assert_fails(sbckpt_commit_zero(commit, 1, 0, 0, &test_error), -EINVAL, "no volume 1");
    assert_fails(sbckpt_commit_resize(commit, 0, UINT64_MAX, &test_error), -EFBIG, "4 PiB");
    assert_fails(sbckpt_commit_add_volume(commit,
                                          &SBCKPT_INIT(sbckpt_volume_spec, .name = TEST_VOLUME),
                                          &volume, &test_error),
                 -EINVAL, "two volumes");
    commit_finish(commit, "s@1");
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_on_both_backends(a_clone_writes_one_small_object_whatever_the_size),
        test_on_both_backends(a_commit_of_one_page_writes_kilobytes),
        cmocka_unit_test(a_commit_may_touch_more_nodes_than_it_keeps_open),
        cmocka_unit_test(pages_are_holes_duplicates_deltas_or_whole),
        cmocka_unit_test(comparing_with_an_origin_stores_only_the_difference),
        cmocka_unit_test(what_was_cut_off_does_not_come_back),
        cmocka_unit_test(bad_ranges_and_volumes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
