/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
#include "catalog/damage.h"
#include "catalog/entry.h"
#include "support/faults.h"
#include "support/harm.h"

#define PAGES 40
#define BYTES (PAGES * SB_PAGE)

static void page_commit(sbckpt_writer *writer, const uint8_t *data, uint64_t page, uint64_t count,
                        const char *id)
{
    sbckpt_commit *commit = commit_begin(writer, SBCKPT_START_PREVIOUS, BYTES);
    assert_ok(sbckpt_commit_write(commit, 0, page * SB_PAGE, data + page * SB_PAGE, count * SB_PAGE,
                                  &test_error));
    commit_finish(commit, id);
}

/* a@2 replaces page 0, a@3 is a delta against that, and a@4 replaces every page. */
static sbckpt_store *store_fill(const char *backend)
{
    sbckpt_store *store = store_create(backend);
    SB_AUTO_FREE uint8_t *first = random_bytes(1, BYTES);
    SB_AUTO_FREE uint8_t *second = random_bytes(2, BYTES);
    SB_AUTO_FREE uint8_t *third = random_bytes(3, BYTES);
    image_put(store, "a@1", first, BYTES);
    image_put(store, "b@1", first, BYTES);
    sbckpt_writer *writer = writer_open(store, "a");
    page_commit(writer, second, 0, 1, "a@2");
    second[9]++;
    page_commit(writer, second, 0, 1, "a@3");
    page_commit(writer, third, 0, PAGES, "a@4");
    sbckpt_writer_close(writer);
    assert_int_equal(stats_of(store, "a@3").delta_pages, 1);
    return store;
}

static void assert_problem(const verdict *found, const char *harm, sb_ref pack)
{
    assert_string_equal(found->problems,
                        sb_key_format("%s %s;", harm, sb_pack_name_of(pack).text).text);
}

static bool damage_is_recorded(sbckpt_store *store, sb_ref ref)
{
    SB_AUTO_DAMAGE sb_damage damage = {0};
    assert_ok(sb_damage_load(store, &damage, &test_error));
    return sb_damage_has(&damage, ref);
}

static void a_healthy_store_passes_and_is_not_written_to(void **state)
{
    sbckpt_store *store = store_fill(*state);
    faults *f = faults_attach(store->backend);
    verdict found = verify(store, NULL, true);
    assert_ok(found.code);
    assert_int_equal(found.totals.snapshots, 5);
    assert_int_equal(found.totals.packs, 5);
    assert_int_equal(faults_counts(f).table_updates, 0);
    assert_int_equal(verify(store, "a", false).totals.snapshots, 4);
    assert_int_equal(verify(store, "a@latest", false).totals.snapshots, 1);
    assert_fails(verify(store, "c", false).code, -ENOENT, "no series c");
    assert_fails(verify(store, "a@9", false).code, -ENOENT, "a@9");
    assert_fails(verify(store, "a@", false).code, -EINVAL, "");
    sbckpt_store_close(store);
}

static void a_lost_base_harms_the_deltas_against_it(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sb_ref lost = ref_of_page(store, "a@2", 0);
    SB_AUTO_BUFFER sb_buffer kept = pack_get(store, lost);
    pack_remove(store, lost);
    verdict found = verify(store, NULL, false);
    assert_fails(found.code, -EBADMSG, "missing or damaged");
    assert_problem(&found, "missing", lost);
    assert_string_equal(found.affected, "a@2;a@3 " TEST_VOLUME ";");
    assert_ok(verify(store, "a@4", true).code);
    assert_ok(verify(store, "b", true).code);
    assert_true(damage_is_recorded(store, lost));

    pack_put(store, lost, sb_buffer_bytes(&kept));
    assert_ok(verify(store, NULL, false).code);
    assert_false(damage_is_recorded(store, lost));
    sbckpt_store_close(store);
}

static void only_deep_finds_a_damaged_page_but_any_verify_remembers_it(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sb_ref hit = ref_of_page(store, "a@1", 20), spared = ref_of_page(store, "a@1", 0);
    frame_flip(store, hit);
    assert_ok(verify(store, NULL, false).code);
    for (int deep = 1; deep >= 0; deep--) {
        verdict found = verify(store, NULL, deep);
        assert_problem(&found, "damaged", hit);
        assert_string_equal(found.affected,
                            "a@1 " TEST_VOLUME ";a@2 " TEST_VOLUME ";a@3 " TEST_VOLUME ";");
        assert_true(damage_is_recorded(store, hit));
        assert_false(damage_is_recorded(store, spared));
    }
    frame_flip(store, hit);
    assert_ok(verify(store, NULL, false).code);
    assert_false(damage_is_recorded(store, hit));
    sbckpt_store_close(store);
}

static void a_damaged_index_is_reported_and_affects_nothing(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sb_ref pack = ref_of_page(store, "a@3", 0);
    SB_AUTO_BUFFER sb_buffer data = pack_get(store, pack);
    pack_put(store, pack, (sb_bytes){data.data, data.length - 1});
    verdict found = verify(store, NULL, false);
    assert_int_equal(found.code, -EBADMSG);
    assert_problem(&found, "damaged", pack);
    assert_string_equal(found.affected, "");
    sbckpt_store_close(store);
}

/* More snapshots than are read at once, which all use one page of the first. */
static void harm_is_traced_through_a_long_series(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sbckpt_writer *writer = writer_open(store, "b");
    for (int number = 2; number <= 300; number++) {
        SB_AUTO_FREE uint8_t *data = random_bytes((uint64_t)number, SB_PAGE);
        page_commit(writer, data, 0, 1, sb_key_format("b@%d", number).text);
    }
    sbckpt_writer_close(writer);
    frame_flip(store, ref_of_page(store, "b@300", 20));
    verdict found = verify(store, NULL, true);
    assert_int_equal(found.totals.packs, 304);
    assert_int_equal(found.totals.problems, 1);
    assert_int_equal(found.totals.affected, 300);
    sbckpt_store_close(store);
}

static bool reads_pack(void *name, const fault_op *op)
{
    for (size_t i = 0; i < op->read_count; i++)
        if (strcmp(op->reads[i].name, name) == 0)
            return true;
    return false;
}

static void unreachable_is_not_missing_and_is_not_recorded(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sb_ref pack = ref_of_page(store, "a@2", 0);
    sb_pack_name name = sb_pack_name_of(pack);
    faults *f = faults_attach(store->backend);
    faults_set(f, &(fault_rule){FAULT_BLOB_READ, .matches = reads_pack, .opaque = name.text});
    verdict found = verify(store, NULL, true);
    assert_fails(found.code, -ETIMEDOUT, "cannot be reached");
    assert_problem(&found, "unreachable", pack);
    assert_string_equal(found.affected, "a@2?;a@3? " TEST_VOLUME ";");
    assert_false(damage_is_recorded(store, pack));

    sb_series series;
    assert_ok(sb_series_load(store, "b", &series, &test_error));
    faults_set(f, &(fault_rule){.prefix = series.shard.text});
    assert_fails(verify(store, NULL, false).code, -ETIMEDOUT, "the catalog itself is hit");
    assert_string_equal(verify(store, "b", false).affected, "b?;");
    sbckpt_store_close(store);
}

static void a_credential_that_cannot_write_still_gets_its_report(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sb_ref lost = ref_of_page(store, "b@1", 0);
    pack_remove(store, lost);
    faults_set(faults_attach(store->backend), &(fault_rule){FAULT_CHANGES, .code = -EPERM});
    verdict found = verify(store, NULL, false);
    assert_int_equal(found.code, -EBADMSG);
    assert_string_equal(found.affected, "b@1;");
    assert_false(damage_is_recorded(store, lost));
    sbckpt_store_close(store);
}

static int series_drop(void *opaque, sb_series *next, sb_edit *edit, sbckpt_error *error)
{
    (void)opaque, (void)edit, (void)error;
    next->id = 0;
    return 0;
}

typedef struct background {
    sbckpt_store *store;
    verdict found;
} background;

static void *verify_run(void *opaque)
{
    background *job = opaque;
    job->found = verify(job->store, NULL, true);
    return NULL;
}

/* The series goes, with its pack, at each of verify's reads in turn. Real damage remains. */
static void what_is_removed_meanwhile_is_no_damage(void **state)
{
    for (uint64_t nth = 1, reads = 1; nth <= reads; nth++) {
        sbckpt_store *store = store_fill(*state);
        sb_ref gone = ref_of_page(store, "b@1", 0), lost = ref_of_page(store, "a@4", 0);
        pack_remove(store, lost);
        background job = {store_reopen(store)};
        faults *f = faults_attach(job.store->backend);
        verify(job.store, NULL, true);
        fault_counts counts = faults_counts(f);
        reads = counts.operations - counts.table_reads - counts.table_updates;
        faults_set(f, &(fault_rule){FAULT_BLOB_READ, .nth = nth, .action = FAULT_HOLD});
        pthread_t thread;
        assert_ok(sb_thread_start(&thread, "verify", verify_run, &job, &test_error));
        assert_true(faults_wait_held(f, 1));

        sb_series series;
        assert_ok(sb_series_load(store, "b", &series, &test_error));
        assert_ok(sb_series_change(store, &series, series_drop, NULL, &test_error));
        pack_remove(store, gone);
        faults_release(f, 0);
        pthread_join(thread, NULL);
        assert_problem(&job.found, "missing", lost);
        assert_string_equal(job.found.affected, "a@4;");
        assert_false(damage_is_recorded(store, gone));
        sbckpt_store_close(job.store);
        sbckpt_store_close(store);
    }
}

static void a_damaged_or_lost_entry_does_not_hide_the_others(void **state)
{
    sbckpt_store *store = store_fill(*state);
    sb_series series;
    assert_ok(sb_series_load(store, "a", &series, &test_error));
    sb_key key = sb_series_key(&series, SB_KEY_ENTRY, 2);
    sb_pair change = {key.text, {(const uint8_t *)"nonsense, and long enough", 25}};
    sb_update update = {.changes = &change, .change_count = 1};
    assert_ok(store->backend->ops->table_update(store->backend, series.shard.text, &update, NULL));
    verdict found = verify(store, NULL, false);
    assert_fails(found.code, -EBADMSG, "the catalog itself is hit");
    assert_string_equal(found.affected, "a@2;");
    assert_int_equal(found.totals.snapshots, 4);

    change.value.length = 0;
    assert_ok(store->backend->ops->table_update(store->backend, series.shard.text, &update, NULL));
    assert_string_equal(verify(store, NULL, false).affected, "a;");
    sbckpt_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_on_both_backends(a_healthy_store_passes_and_is_not_written_to),
        test_on_both_backends(a_lost_base_harms_the_deltas_against_it),
        test_on_both_backends(only_deep_finds_a_damaged_page_but_any_verify_remembers_it),
        test_on_both_backends(a_damaged_or_lost_entry_does_not_hide_the_others),
        cmocka_unit_test_prestate(a_damaged_index_is_reported_and_affects_nothing, "dir"),
        cmocka_unit_test_prestate(harm_is_traced_through_a_long_series, "dir"),
        cmocka_unit_test_prestate(unreachable_is_not_missing_and_is_not_recorded, "dir"),
        cmocka_unit_test_prestate(a_credential_that_cannot_write_still_gets_its_report, "dir"),
        cmocka_unit_test_prestate(what_is_removed_meanwhile_is_no_damage, "dir"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
