/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
/* New commits never inherit what verify has found. */
#include "support/faults.h"
#include "support/harm.h"
#include "writer/journal.h"

#define PAGES 1500 /* two packs, and two levels of nodes */
#define BYTES (PAGES * SB_PAGE)

/* As cpstore import does. */
static int import(sbckpt_store *shared, const uint8_t *data, uint64_t pages)
{
    sbckpt_store *store = store_reopen(shared);
    sbckpt_writer *writer = writer_open(store, "a");
    const sbckpt_snapshot *parent = sbckpt_writer_get_parent(writer);
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = TEST_VOLUME, .size_bytes = BYTES, .compare = true,
                    .start = parent ? SBCKPT_START_ORIGIN : SBCKPT_START_EMPTY,
                    .origin = parent ? sbckpt_snapshot_volume_at(parent, 0) : NULL);
    unsigned volume;
    sbckpt_commit *commit;
    char id[SBCKPT_ID_BYTES];
    assert_ok(sbckpt_commit_begin(writer, &commit, &test_error));
    assert_ok(sbckpt_commit_add_volume(commit, &spec, &volume, &test_error));
    assert_ok(sbckpt_commit_write(commit, volume, 0, data, pages * SB_PAGE, &test_error));
    int result = sbckpt_commit_finish(commit, NULL, id, &test_error);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
    return result;
}

static int clone_try(sbckpt_store *store, const char *id, const char *series)
{
    sbckpt_snapshot *snapshot;
    char made[SBCKPT_ID_BYTES];
    assert_ok(sbckpt_snapshot_open(store, id, &snapshot, &test_error));
    int result = sbckpt_snapshot_clone(snapshot, series, made, &test_error);
    sbckpt_snapshot_close(snapshot);
    return result;
}

typedef enum loss {
    LOSS_PAGES,
    LOSS_FRAME,
    LOSS_NODES,
    LOSS_ROOT,
    LOSS_MANIFEST
} loss;

/* a@2 changes a page and so has the root; a@3 changes nothing, and has just a manifest. */
static void the_same_content_is_stored_afresh(void **state)
{
    SB_AUTO_FREE uint8_t *data = random_bytes(1, BYTES);
    for (loss kind = LOSS_PAGES; kind <= LOSS_MANIFEST; kind++) {
        sbckpt_store *store = store_create(*state);
        assert_ok(import(store, data, PAGES));
        data[BYTES - 1]++;
        assert_ok(import(store, data, PAGES));
        assert_ok(import(store, data, PAGES));
        const sb_ref places[] = {ref_of_page(store, "a@3", 0), ref_of_page(store, "a@3", 700),
                                 ref_of_root(store, "a@1"), ref_of_root(store, "a@3"),
                                 ref_of_manifest(store, "a@3")};
        (kind == LOSS_FRAME ? frame_flip : pack_remove)(store, places[kind]);
        assert_int_equal(verify(store, "a@3", kind == LOSS_FRAME).code, -EBADMSG);

        if (kind != LOSS_MANIFEST) {
            sb_pack_name name = sb_pack_name_of(places[kind]);
            assert_fails(import(store, data, 1), -EBADMSG, name.text);
            assert_fails(clone_try(store, "a@3", "b"), -EBADMSG, name.text);
            assert_fails(verify(store, "b", false).code, -ENOENT, "no series");
        }
        assert_ok(import(store, data, PAGES));
        assert_image(store, "a@4", data, BYTES);
        assert_ok(verify(store, "a@4", true).code);
        assert_ok(clone_try(store, "a@4", "b"));
        if (kind == LOSS_FRAME)
            assert_in_range(stats_of(store, "a@4").whole_pages, 1, 16);
        sbckpt_store_close(store);
    }
}

/* As a producer does: all that it holds, if the commit has no base. */
static int source_commit(sbckpt_writer *writer, const uint8_t *data)
{
    sbckpt_commit *commit;
    assert_ok(sbckpt_commit_begin(writer, &commit, &test_error));
    bool is_new = sb_commit_base_serial(commit) == 0;
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = TEST_VOLUME, .size_bytes = BYTES,
                    .start = is_new ? SBCKPT_START_EMPTY : SBCKPT_START_PREVIOUS);
    unsigned volume;
    char id[SBCKPT_ID_BYTES];
    assert_ok(sbckpt_commit_add_volume(commit, &spec, &volume, &test_error));
    sbckpt_commit_write(commit, volume, 0, data, is_new ? BYTES : SB_PAGE, &test_error);
    return sbckpt_commit_finish(commit, NULL, id, &test_error);
}

static void a_running_writer_forgets_lost_records_and_the_deltas_against_them(void **state)
{
    sbckpt_store *store = store_create(*state);
    SB_AUTO_FREE uint8_t *data = random_bytes(1, BYTES);
    sbckpt_writer *writer = writer_open(store, "a");
    assert_ok(source_commit(writer, data));
    memset(data, 7, SB_PAGE);
    assert_ok(source_commit(writer, data));
    data[0]++;
    assert_ok(source_commit(writer, data));
    assert_int_equal(stats_of(store, "a@3").delta_pages, 1);

    sb_ref lost = ref_of_page(store, "a@2", 0);
    pack_remove(store, lost);
    assert_int_equal(verify(store, "a@2", false).code, -EBADMSG);
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_PREVIOUS, BYTES);
    assert_fails(sbckpt_commit_finish(commit, NULL, NULL, &test_error), -EBADMSG,
                 sb_pack_name_of(lost).text);
    assert_ok(source_commit(writer, data));
    assert_image(store, "a@latest", data, BYTES);

    /* From here on it is incremental again. */
    data[0]++;
    assert_ok(source_commit(writer, data));
    assert_int_equal(stats_of(store, "a@latest").dirty_pages, 1);
    assert_ok(verify(store, "a@latest", true).code);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

static void a_commit_that_ran_ahead_of_the_news_fails_and_the_next_is_whole(void **state)
{
    sbckpt_store *store = store_create(*state);
    faults *f = faults_attach(store->backend);
    SB_AUTO_FREE uint8_t *data = random_bytes(1, BYTES);
    sbckpt_writer *writer = writer_open(store, "a");
    assert_ok(source_commit(writer, data));
    sb_ref lost = ref_of_page(store, "a@1", 0);
    pack_remove(store, lost);
    assert_int_equal(verify(store, NULL, false).code, -EBADMSG);

    faults_set(f, &(fault_rule){.prefix = SB_DAMAGE_TABLE, .action = FAULT_HOLD});
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_EMPTY, BYTES);
    assert_ok(sbckpt_commit_write(commit, 0, 0, data, BYTES, &test_error));
    faults_release(f, 0);
    assert_fails(sbckpt_commit_finish(commit, NULL, NULL, &test_error), -EBADMSG,
                 sb_pack_name_of(lost).text);
    assert_ok(source_commit(writer, data));
    assert_image(store, "a@latest", data, BYTES);
    sbckpt_writer_close(writer);
    sbckpt_store_close(store);
}

static void damage_does_not_lock_a_journal_away(void **state)
{
    sbckpt_store *store = store_create(*state);
    SB_AUTO_FREE uint8_t *data = random_bytes(1, BYTES);
    image_put(store, "a@1", data, BYTES);
    sbckpt_writer *writer = writer_open(store, "a");
    assert_ok(sb_journal_append(writer, TEST_VOLUME, BYTES, &(sb_journal_extent){0, 1, data}, 1,
                                &test_error));
    sbckpt_writer_close(writer);
    frame_flip(store, ref_of_page(store, "a@1", 700));
    assert_string_equal(verify(store, NULL, true).affected,
                        "a " TEST_VOLUME ";a@1 " TEST_VOLUME ";");
    assert_ok(import(store, data, PAGES));
    assert_image(store, "a@3", data, BYTES);
    sbckpt_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_on_both_backends(the_same_content_is_stored_afresh),
        test_on_both_backends(a_running_writer_forgets_lost_records_and_the_deltas_against_them),
        cmocka_unit_test_prestate(a_commit_that_ran_ahead_of_the_news_fails_and_the_next_is_whole,
                                  "dir"),
        cmocka_unit_test_prestate(damage_does_not_lock_a_journal_away, "dir"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
