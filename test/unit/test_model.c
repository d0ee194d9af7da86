/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Seeded writes, resizes, commits, clones and reads, against plain arrays. */
/* Label: threaded */
#include "support/stores.h"

#define SERIES_MAX 5
#define VERSIONS_MAX 48
#define SIZE_MAX_BYTES (3 * SB_MIB) /* trees of one level and of two */

typedef struct version {
    char id[SBCKPT_ID_BYTES];
    uint8_t *data;
    size_t size;
} version;

typedef struct branch {
    char name[16];
    sbckpt_writer *writer;
    const version *newest;
} branch;

typedef struct world {
    uint64_t seed;
    sbckpt_store *store;
    version versions[VERSIONS_MAX];
    branch branches[SERIES_MAX];
    size_t version_count, branch_count;
    sbckpt_stats total;
} world;

static size_t below(world *w, size_t limit)
{
    return test_random(&w->seed) % limit;
}

static version *version_add(world *w, const version *from)
{
    version *next = &w->versions[w->version_count++];
    next->data = calloc(1, SIZE_MAX_BYTES);
    next->size = from ? from->size : SIZE_MAX_BYTES / 2;
    if (from)
        memcpy(next->data, from->data, from->size);
    return next;
}

static void page_alter(world *w, version *next, uint8_t *page)
{
    switch (below(w, 5)) {
    case 0:
        memset(page, 0, SB_PAGE);
        break;
    case 1:
        memmove(page, next->data + below(w, SIZE_MAX_BYTES / SB_PAGE) * SB_PAGE, SB_PAGE);
        break;
    case 2:
        test_random_fill(&w->seed, page, SB_PAGE);
        break;
    default:
        test_random_fill(&w->seed, page + below(w, SB_PAGE - 64), 1 + below(w, 64));
    }
}

static void range_alter(world *w, sbckpt_commit *commit, version *next)
{
    size_t pages = sb_pages_in(next->size), first = below(w, pages);
    size_t count = 1 + below(w, sb_min(pages - first, below(w, 4) ? 4 : 600));
    size_t offset = first * SB_PAGE, length = sb_min(count * SB_PAGE, next->size - offset);
    if (below(w, 8) == 0) {
        memset(next->data + offset, 0, length);
        assert_ok(sbckpt_commit_zero(commit, 0, offset, length, &test_error));
        return;
    }
    for (size_t i = 0; i < count; i++)
        page_alter(w, next, next->data + offset + i * SB_PAGE);
    memset(next->data + next->size, 0, pages * SB_PAGE - next->size);
    assert_ok(sbckpt_commit_write(commit, 0, offset, next->data + offset, length, &test_error));
}

static void size_alter(world *w, sbckpt_commit *commit, version *next)
{
    next->size = 1 + below(w, SIZE_MAX_BYTES);
    memset(next->data + next->size, 0, SIZE_MAX_BYTES - next->size);
    size_t tail = next->size / SB_PAGE * SB_PAGE;
    assert_ok(sbckpt_commit_resize(commit, 0, next->size, &test_error));
    assert_ok(
        sbckpt_commit_write(commit, 0, tail, next->data + tail, next->size - tail, &test_error));
}

static void branch_commit(world *w, branch *line)
{
    if (line->writer && below(w, 6) == 0)
        sbckpt_writer_close(SB_STEAL(line->writer));
    if (!line->writer) {
        sbckpt_writer_options options =
            SBCKPT_INIT(sbckpt_writer_options, .codec = (sbckpt_codec)below(w, 2),
                        .memory_bytes = 8 * SB_MIB, .workers = 1 + below(w, 3));
        assert_ok(sbckpt_writer_open(w->store, line->name, &options, &line->writer, &test_error));
    }

    version *next = version_add(w, line->newest);
    sbckpt_commit *commit = commit_begin(
        line->writer, line->newest ? SBCKPT_START_PREVIOUS : SBCKPT_START_EMPTY, next->size);
    for (size_t steps = below(w, 12); steps > 0; steps--)
        (below(w, 16) ? range_alter : size_alter)(w, commit, next);
    if (line->newest && below(w, 8) == 0) {
        sbckpt_commit_abort(commit);
        free(w->versions[--w->version_count].data);
        return;
    }
    assert_ok(sbckpt_commit_finish(commit, NULL, next->id, &test_error));
    line->newest = next;

    sbckpt_stats stats = stats_of(w->store, next->id);
    w->total.delta_pages += stats.delta_pages;
    w->total.duplicate_pages += stats.duplicate_pages;
}

static void branch_clone(world *w)
{
    const version *from = &w->versions[below(w, w->version_count)];
    branch *line = &w->branches[w->branch_count];
    snprintf(line->name, sizeof(line->name), "clone%u", (unsigned)w->branch_count++);

    sbckpt_snapshot *snapshot;
    version *copy = version_add(w, from);
    assert_ok(sbckpt_snapshot_open(w->store, from->id, &snapshot, &test_error));
    assert_ok(sbckpt_snapshot_clone(snapshot, line->name, copy->id, &test_error));
    sbckpt_snapshot_close(snapshot);
    line->newest = copy;
}

static int extent_mark(void *marks, uint64_t offset, uint64_t length)
{
    memset((bool *)marks + offset / SB_PAGE, true, sb_pages_in(length));
    return 0;
}

static void pair_check(world *w, sbckpt_store *store, const version *pair[2])
{
    sbckpt_snapshot *snapshots[2];
    const sbckpt_volume *volumes[2];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(sbckpt_snapshot_open(store, pair[i]->id, &snapshots[i], &test_error));
        assert_ok(sbckpt_snapshot_find_disk(snapshots[i], NULL, &volumes[i], &test_error));
    }
    size_t size = pair[0]->size, offset = below(w, size), length = below(w, size - offset + 1);
    SB_AUTO_FREE uint8_t *found = malloc(size);
    assert_int_equal(sbckpt_volume_size(volumes[0]), size);
    assert_ok(sbckpt_volume_read(volumes[0], offset, found, length, &test_error));
    assert_true(memcmp(found, pair[0]->data + offset, length) == 0);
    assert_ok(sbckpt_volume_read(volumes[0], 0, found, size, &test_error));
    assert_true(memcmp(found, pair[0]->data, size) == 0);

    bool stored[SIZE_MAX_BYTES / SB_PAGE] = {0}, differs[SIZE_MAX_BYTES / SB_PAGE] = {0};
    assert_ok(sbckpt_volume_map(volumes[0], 0, size, extent_mark, stored, &test_error));
    assert_ok(sbckpt_volume_diff(volumes[0], volumes[1], extent_mark, differs, &test_error));
    for (size_t page = 0; page < SB_COUNT(stored); page++) {
        const uint8_t *bytes = pair[0]->data + page * SB_PAGE;
        assert_int_equal(stored[page], !sb_is_zero(bytes, SB_PAGE));
        assert_true(differs[page] || memcmp(bytes, pair[1]->data + page * SB_PAGE, SB_PAGE) == 0);
    }
    sbckpt_snapshot_close(snapshots[0]);
    sbckpt_snapshot_close(snapshots[1]);
}

static void world_run(const char *backend, uint64_t seed)
{
    world w = {seed, store_create(backend), .branches = {{"first"}}, .branch_count = 1};
    while (w.version_count < VERSIONS_MAX) {
        if (w.version_count > 0 && w.branch_count < SERIES_MAX && below(&w, 10) == 0)
            branch_clone(&w);
        else
            branch_commit(&w, &w.branches[below(&w, w.branch_count)]);
    }
    assert_true(w.branch_count > 1 && w.total.delta_pages > 0 && w.total.duplicate_pages > 0);

    sbckpt_store *reader = store_reopen(w.store);
    for (size_t i = 0; i < VERSIONS_MAX; i++)
        pair_check(&w, reader,
                   (const version *[]){&w.versions[i], &w.versions[below(&w, VERSIONS_MAX)]});
    for (size_t i = 0; i < VERSIONS_MAX; i++)
        free(w.versions[i].data);
    for (size_t i = 0; i < w.branch_count; i++)
        sbckpt_writer_close(w.branches[i].writer);
    sbckpt_store_close(reader);
    sbckpt_store_close(w.store);
}

static void every_version_agrees_with_its_array(void **backend)
{
    for (uint64_t seed = 1; seed <= 3; seed++)
        world_run(*backend, seed + strlen(*backend) * 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {test_on_both_backends(every_version_agrees_with_its_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
