/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* An external drive is an array here. Its guest writes in the middle of every reading. */
#include "disk/external.h"
#include "support/faults.h"
#include "support/stores.h"

#define DRIVE_BYTES (2600 * SB_PAGE + 512)

typedef struct rig {
    sbckpt_store *store;
    faults *faults;
    sbckpt_writer *writer;
    sb_external_source source;
    uint8_t *drive, *at_pause;
    uint64_t seed, read_bytes;
    unsigned races; /* changes in each callback */
    bool is_released;
} rig;

static uint64_t pick(rig *r, uint64_t count)
{
    return test_random(&r->seed) % count;
}

static void drive_change(rig *r, uint64_t offset, uint64_t length, bool zeros)
{
    sbckpt_external_range range = {offset};
    while (sbckpt_external_find_needed(r->source.external, range.offset + range.length_bytes,
                                       offset + length, &range)) {
        SB_AUTO_FREE void *old = calloc(sb_pages_in(range.length_bytes), SB_PAGE);
        memcpy(old, r->drive + range.offset, range.length_bytes);
        range.data = sb_is_zero(old, range.length_bytes) && pick(r, 2) ? NULL : old;
        sbckpt_external_keep(r->source.external, &range);
    }
    sbckpt_external_note_change(r->source.external, offset, length);
    if (zeros)
        memset(r->drive + offset, 0, length);
    else
        test_random_fill(&r->seed, r->drive + offset, length);
}

static void changes_make(rig *r, unsigned count)
{
    while (count-- > 0) {
        bool zeros = pick(r, 4) == 0;
        uint64_t length = 512 * (1 + pick(r, zeros ? 12000 : pick(r, 8) ? 24 : 3000));
        drive_change(r, 512 * pick(r, (DRIVE_BYTES - length) / 512 + 1), length, zeros);
    }
}

static int drive_read(void *opaque, const sbckpt_external_range *ranges, size_t count,
                      sbckpt_error *error)
{
    (void)error;
    rig *r = opaque;
    changes_make(r, r->races);
    for (size_t i = 0; i < count; i++) {
        memcpy(ranges[i].data, r->drive + ranges[i].offset, ranges[i].length_bytes);
        r->read_bytes += ranges[i].length_bytes;
    }
    changes_make(r, r->races);
    return 0;
}

static int drive_find_zeros(void *opaque, sbckpt_external_range *range, sbckpt_error *error)
{
    (void)error;
    rig *r = opaque;
    changes_make(r, r->races);
    uint64_t zeros = 0;
    while (zeros < range->length_bytes && sb_is_zero(r->drive + range->offset + zeros, 512))
        zeros += 512;
    range->length_bytes = zeros;
    changes_make(r, r->races);
    return 0;
}

static void drive_release(void *opaque)
{
    ((rig *)opaque)->is_released = true;
}

static int rig_start(void **state)
{
    setenv("SBCKPT_SPILL", test_folder(), 1);
    rig *r = *state = calloc(1, sizeof(*r));
    r->store = store_create("memory");
    r->faults = faults_attach(r->store->backend);
    r->writer = writer_open(r->store, "vm");
    r->drive = random_bytes(1, DRIVE_BYTES);
    r->at_pause = malloc(DRIVE_BYTES);
    r->source.size_bytes = DRIVE_BYTES;
    return sbckpt_external_open(&SBCKPT_INIT(sbckpt_external_options, .read = drive_read,
                                             .find_zeros = drive_find_zeros,
                                             .release = drive_release, .opaque = r),
                                &r->source.external, &test_error);
}

static int rig_stop(void **state)
{
    SB_AUTO_FREE rig *r = *state;
    sb_external_source_clear(&r->source);
    sbckpt_writer_close(r->writer);
    sbckpt_store_close(r->store);
    free(r->drive);
    free(r->at_pause);
    return r->is_released ? 0 : -1;
}

static sbckpt_commit *pause_take(rig *r)
{
    sbckpt_commit *commit;
    assert_ok(sbckpt_commit_begin(r->writer, &commit, &test_error));
    sb_external_cut(&r->source, commit);
    memcpy(r->at_pause, r->drive, DRIVE_BYTES);
    r->read_bytes = 0;
    return commit;
}

/* A snapshot that becomes stable is compared with the drive as it was in the pause. */
static int cut_finish(rig *r, sbckpt_commit *commit)
{
    int result = sb_external_save(&r->source, r->writer, commit, TEST_VOLUME, &test_error);
    sb_external_end(&r->source);
    if (result != 0) {
        sbckpt_commit_abort(commit);
        return result;
    }
    char id[SBCKPT_ID_BYTES];
    SB_TRY(sbckpt_commit_finish(commit, NULL, id, &test_error));
    assert_image(r->store, id, r->at_pause, DRIVE_BYTES);
    return 0;
}

static void each_snapshot_is_its_pause_whatever_is_written_or_fails(void **state)
{
    rig *r = *state;
    unsigned stable = 0;
    r->races = 2;
    for (unsigned round = 0; round < 40; round++) {
        changes_make(r, pick(r, 8));
        if (pick(r, 6) == 0) {
            test_random_fill(&r->seed, r->drive + SB_PAGE * pick(r, 2600), SB_PAGE);
            sbckpt_external_reset(r->source.external, "was replaced");
        }
        if (pick(r, 5) == 0)
            faults_set(r->faults,
                       &(fault_rule){
                           .kinds = FAULT_BLOB_WRITE, .nth = 1, .onward = true, .code = -ENOSPC});
        sbckpt_commit *commit = pause_take(r);
        changes_make(r, pick(r, 8));
        stable += cut_finish(r, commit) == 0;
        faults_set(r->faults, NULL);
    }
    assert_in_range(stable, 20, 39);
}

static void only_what_changed_is_read(void **state)
{
    rig *r = *state;
    memset(r->drive, 0, 2048 * SB_PAGE);
    assert_ok(cut_finish(r, pause_take(r)));
    assert_int_equal(r->read_bytes, DRIVE_BYTES - 2048 * SB_PAGE);

    drive_change(r, SB_PAGE - 512, 1024, false);
    drive_change(r, DRIVE_BYTES - 512, 512, false);
    assert_ok(cut_finish(r, pause_take(r)));
    assert_int_equal(r->read_bytes, 2 * SB_PAGE + 512);

    assert_ok(cut_finish(r, pause_take(r)));
    assert_int_equal(r->read_bytes, 0);
}

static void a_reset_fails_the_cut_and_the_next_stores_only_what_differs(void **state)
{
    rig *r = *state;
    assert_ok(cut_finish(r, pause_take(r)));
    drive_change(r, 0, SB_PAGE, false);
    sbckpt_commit *commit = pause_take(r);
    sbckpt_external_reset(r->source.external, "was resized");
    assert_fails(cut_finish(r, commit), -ESTALE, "disk/test: the drive was resized");

    sbckpt_writer_close(r->writer);
    r->writer = writer_open(r->store, "vm");
    r->source.saved.count = 0;
    assert_ok(cut_finish(r, pause_take(r)));
    assert_int_equal(r->read_bytes, DRIVE_BYTES);
    assert_in_range(stats_of(r->store, "vm@latest").stored_bytes, SB_PAGE, 32 * SB_PAGE);
}

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_start, rig_stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(each_snapshot_is_its_pause_whatever_is_written_or_fails),
        RIG_TEST(only_what_changed_is_read),
        RIG_TEST(a_reset_fails_the_cut_and_the_next_stores_only_what_differs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
