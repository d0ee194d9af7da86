/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "support/collect.h"
#include "support/faults.h"
#include "support/harm.h"

#define BYTES_MAX (300 * SB_PAGE)
#define VERSIONS 12

typedef struct history {
    sbckpt_store *store;
    uint8_t data[VERSIONS][BYTES_MAX];
    size_t sizes[VERSIONS];
} history;

typedef struct id_text {
    char text[16];
} id_text;

static id_text id_of(size_t version)
{
    id_text id;
    snprintf(id.text, sizeof(id.text), "a@%zu", version + 1);
    return id;
}

/* Each version has another size, and some new pages, small changes and holes. */
static history *history_make(size_t count)
{
    history *past = calloc(1, sizeof(*past));
    past->store = store_create("dir");
    sbckpt_writer *writer = writer_open(past->store, "a");
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        uint8_t *data = past->data[i];
        size_t size = past->sizes[i] = BYTES_MAX - test_random(&seed) % (80 * SB_PAGE);
        if (i > 0)
            memcpy(data, past->data[i - 1], size);
        else
            test_random_fill(&seed, data, size);
        test_random_fill(&seed, data + test_random(&seed) % 200 * SB_PAGE, 3 * SB_PAGE);
        memset(data + test_random(&seed) % 200 * SB_PAGE, 0, 2 * SB_PAGE);
        data[i]++;
        sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_EMPTY, size);
        assert_ok(sbckpt_commit_write(commit, 0, 0, data, size, &test_error));
        commit_finish(commit, id_of(i).text);
    }
    sbckpt_writer_close(writer);
    return past;
}

static void history_check(history *past, sbckpt_store *copy, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_image(copy, id_of(i).text, past->data[i], past->sizes[i]);
}

static void history_free(history *past)
{
    sbckpt_store_close(past->store);
    free(past);
}

static void every_version_arrives_at_the_size_it_had(void **state)
{
    history *past = history_make(VERSIONS);
    sbckpt_store *to = store_create(*state);
    assert_ok(sbckpt_store_copy(past->store, "a", to, NULL, &test_error));
    history_check(past, to, VERSIONS);
    assert_true(packs_in(to).bytes <= packs_in(past->store).bytes * 21 / 20);

    faults *f = faults_attach(to->backend);
    assert_ok(sbckpt_store_copy(past->store, "a", to, NULL, &test_error));
    assert_int_equal(faults_counts(f).table_updates + faults_counts(f).blob_writes, 0);

    /* A number that was copied is not used again. */
    must_remove(to, id_of(VERSIONS - 1).text);
    image_put(to, id_of(VERSIONS).text, "x", 1);
    sbckpt_store_close(to);
    history_free(past);
}

static void a_copy_that_fails_at_any_pack_is_resumed(void **state)
{
    (void)state;
    history *past = history_make(3);
    assert_ok(sbckpt_tag_set(past->store, "a@2", "t", false, &test_error));
    for (uint64_t nth = 1, injected = 1; injected; nth++) {
        sbckpt_store *to = store_create("dir");
        faults *f = faults_attach(to->backend);
        faults_set(f, &(fault_rule){FAULT_BLOB_WRITE, .nth = nth});
        int result = sbckpt_store_copy(past->store, "a", to, NULL, &test_error);
        injected = faults_counts(f).injected;
        assert_int_equal(result, injected ? -ETIMEDOUT : 0);
        faults_set(f, NULL);
        assert_ok(sbckpt_store_copy(past->store, "a", to, NULL, &test_error));
        history_check(past, to, 3);
        assert_image(to, "a@t", past->data[1], past->sizes[1]);
        assert_true(packs_in(to).bytes <= packs_in(past->store).bytes * 21 / 20);
        sbckpt_store_close(to);
    }
    history_free(past);
}

/* As a producer's first checkpoint: no parent, a renamed disk, and its pages in RAM too. */
static void a_run_shares_with_the_image_that_it_used(void **state)
{
    (void)state;
    history *past = history_make(1);
    sbckpt_snapshot *image;
    assert_ok(sbckpt_snapshot_open(past->store, "a@1", &image, &test_error));
    sbckpt_writer *writer = writer_open(past->store, "run");
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_EMPTY, past->sizes[0]);
    sbckpt_volume_spec spec = SBCKPT_INIT(
        sbckpt_volume_spec, .name = "disk/virtio0", .size_bytes = past->sizes[0], .compare = true,
        .start = SBCKPT_START_ORIGIN, .origin = sbckpt_snapshot_volume_at(image, 0));
    assert_ok(sbckpt_commit_add_volume(commit, &spec, &(unsigned){0}, &test_error));
    assert_ok(
        sbckpt_commit_write(commit, 0, 0, past->data[0] + SB_PAGE, 100 * SB_PAGE, &test_error));
    commit_finish(commit, "run@1");
    sbckpt_writer_close(writer);
    sbckpt_snapshot_close(image);

    sbckpt_store *to = store_create("dir");
    assert_ok(sbckpt_store_copy(past->store, "a", to, NULL, &test_error));
    uint64_t before = packs_in(to).bytes;
    assert_ok(sbckpt_store_copy(past->store, "run", to, NULL, &test_error));
    assert_true(packs_in(to).bytes - before < SB_PAGE);
    assert_ok(verify(to, NULL, true).code);
    sbckpt_store_close(to);
    history_free(past);
}

static void a_damaged_backup_gets_whole_snapshots(void **state)
{
    (void)state;
    history *past = history_make(3);
    sbckpt_store *to = store_create("dir");
    assert_ok(sbckpt_store_copy(past->store, "a@1", to, NULL, &test_error));
    assert_ok(sbckpt_store_copy(past->store, "a@2", to, NULL, &test_error));
    pack_remove(to, ref_of_manifest(to, "a@1"));
    assert_int_equal(verify(to, NULL, false).code, -EBADMSG);
    assert_ok(sbckpt_store_copy(past->store, "a@3", to, NULL, &test_error));
    assert_ok(verify(to, "a@3", true).code);

    must_remove(to, "a@1");
    must_remove(to, "a@2");
    assert_ok(sbckpt_store_copy(past->store, "a", to, NULL, &test_error));
    assert_ok(verify(to, NULL, true).code);
    history_check(past, to, 3);
    sbckpt_store_close(to);
    history_free(past);
}

static void a_series_takes_back_its_only_snapshot_and_no_stranger(void **state)
{
    (void)state;
    history *past = history_make(1), *stranger = history_make(1);
    sbckpt_store *backup = store_create("dir");
    assert_ok(sbckpt_store_copy(past->store, "a", backup, NULL, &test_error));
    must_remove(past->store, "a@1");
    assert_fails(sbckpt_store_copy(stranger->store, "a", past->store, NULL, &test_error), -EEXIST,
                 "unrelated");
    assert_ok(sbckpt_store_copy(backup, "a@1", past->store, NULL, &test_error));
    history_check(past, past->store, 1);
    sbckpt_store_close(backup);
    history_free(stranger);
    history_free(past);
}

static void what_is_whole_is_rescued_past_what_is_not(void **state)
{
    (void)state;
    sbckpt_store *from = store_create("dir"), *to = store_create("dir");
    static const char *const ids[] = {"a@1", "a@2", "a@3", "a@4"};
    for (size_t i = 0; i < SB_COUNT(ids); i++)
        image_put(from, ids[i], ids[i], 3);
    pack_remove(from, ref_of_manifest(from, "a@1"));
    frame_flip(from, ref_of_page(from, "a@3", 0));
    sbckpt_store *cold = store_reopen(from);
    assert_fails(sbckpt_store_copy(cold, "a", to, NULL, &test_error), -EBADMSG,
                 "but for 2 damaged");
    assert_int_equal(verify(to, NULL, true).totals.snapshots, 2);
    assert_image(to, "a@2", "a@2", 3);
    assert_image(to, "a@4", "a@4", 3);
    sbckpt_store_close(cold);
    sbckpt_store_close(from);
    sbckpt_store_close(to);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_on_both_backends(every_version_arrives_at_the_size_it_had),
        cmocka_unit_test(a_copy_that_fails_at_any_pack_is_resumed),
        cmocka_unit_test(a_run_shares_with_the_image_that_it_used),
        cmocka_unit_test(a_damaged_backup_gets_whole_snapshots),
        cmocka_unit_test(a_series_takes_back_its_only_snapshot_and_no_stranger),
        cmocka_unit_test(what_is_whole_is_rescued_past_what_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
