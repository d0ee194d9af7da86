/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "support/disks.h"

#include "support/stores.h"

void model_fill(disk_model *model, uint64_t seed)
{
    memset(model->bytes, 0, sizeof(model->bytes));
    model->size_bytes = 2 * SB_MIB + 1536;
    for (uint64_t offset = 0; offset < model->size_bytes; offset += 4 * SB_PAGE)
        if (test_random(&seed) % 4 || offset == 0 || offset == 2 * SB_MIB)
            test_random_fill(&seed, model->bytes + offset,
                             sb_min(4 * SB_PAGE, model->size_bytes - offset));
}

static void volume_put(sbckpt_commit *commit, const char *name, const disk_model *model)
{
    sbckpt_volume_spec spec =
        SBCKPT_INIT(sbckpt_volume_spec, .name = name, .size_bytes = model->size_bytes);
    unsigned volume;
    assert_ok(sbckpt_commit_add_volume(commit, &spec, &volume, &test_error));
    assert_ok(sbckpt_commit_write(commit, volume, 0, model->bytes, model->size_bytes, &test_error));
}

static void base_put(const disk_rig *rig)
{
    sbckpt_writer *writer = writer_open(rig->store, "base");
    sbckpt_commit *commit;
    char id[SBCKPT_ID_BYTES];
    assert_ok(sbckpt_commit_begin(writer, &commit, &test_error));
    volume_put(commit, "disk/a", &rig->a);
    volume_put(commit, "disk/b", &rig->b);
    assert_ok(sbckpt_commit_finish(commit, &SBCKPT_INIT(sbckpt_commit_info), id, &test_error));
    sbckpt_writer_close(writer);
}

int disk_rig_setup(void **state)
{
    disk_rig *rig = calloc(1, sizeof(*rig));
    assert_non_null(rig);
    rig->location = test_location(*state);
    rig->seed = 1;
    model_fill(&rig->a, 'a');
    model_fill(&rig->b, 'b');
    assert_ok(sbckpt_store_init(rig->location, NULL, NULL, &rig->store, &test_error));
    base_put(rig);
    sbckpt_store_close(rig->store);

    /* A new handle and a new cache, so that reads of the image have to reach the store. */
    setenv("SBCKPT_CACHE", test_folder(), 1);
    assert_ok(sbckpt_store_open(rig->location, NULL, &rig->store, &test_error));
    rig->faults = faults_attach(rig->store->backend);
    *state = rig;
    return 0;
}

int disk_rig_teardown(void **state)
{
    disk_rig *rig = *state;
    faults_release(rig->faults, 0);
    sbckpt_store_close(rig->store);
    free(rig);
    return 0;
}

sbckpt_disk *disk_open(const disk_rig *rig, const char *image, const char *volume)
{
    sbckpt_disk *disk;
    sbckpt_disk_options options = SBCKPT_INIT(sbckpt_disk_options, .volume = volume);
    assert_ok(sbckpt_disk_open(rig->store, image, &options, &disk, &test_error));
    return disk;
}

/* Uneven parts, one of them empty. */
static void vector_split(struct iovec parts[static 4], const void *data, size_t length)
{
    char *bytes = (char *)data;
    size_t first = length / 7, second = length / 2;
    parts[0] = (struct iovec){bytes, first};
    parts[1] = (struct iovec){NULL, 0};
    parts[2] = (struct iovec){bytes + first, second};
    parts[3] = (struct iovec){bytes + first + second, length - first - second};
}

int disk_read(sbckpt_disk *disk, uint64_t offset, void *data, size_t length)
{
    struct iovec parts[4];
    vector_split(parts, data, length);
    return sbckpt_disk_read(disk, offset, parts, SB_COUNT(parts), NULL, NULL, &test_error);
}

int disk_write(sbckpt_disk *disk, uint64_t offset, const void *data, size_t length)
{
    struct iovec parts[4];
    vector_split(parts, data, length);
    return sbckpt_disk_write(disk, offset, parts, SB_COUNT(parts), NULL, NULL, &test_error);
}

int disk_flush(sbckpt_disk *disk)
{
    return sbckpt_disk_flush(disk, NULL, NULL, &test_error);
}

void model_write(disk_model *model, sbckpt_disk *disk, uint64_t offset, size_t length,
                 uint64_t *seed)
{
    test_random_fill(seed, model->bytes + offset, length);
    if (disk)
        assert_ok(disk_write(disk, offset, model->bytes + offset, length));
}

static void model_zero(disk_model *model, sbckpt_disk *disk, uint64_t offset, uint64_t length)
{
    memset(model->bytes + offset, 0, length);
    if (disk)
        assert_ok(sbckpt_disk_zero(disk, offset, length, NULL, NULL, &test_error));
}

static void model_discard(disk_model *model, sbckpt_disk *disk, uint64_t offset, uint64_t length)
{
    for (uint64_t page = sb_pages_in(offset); (page + 1) * SB_PAGE <= offset + length; page++)
        memset(model->bytes + page * SB_PAGE, 0, SB_PAGE);
    if (disk)
        assert_ok(sbckpt_disk_discard(disk, offset, length, NULL, NULL, &test_error));
}

static void model_resize(disk_model *model, sbckpt_disk *disk, uint64_t size_bytes)
{
    memset(model->bytes + size_bytes, 0, MODEL_BYTES_MAX - size_bytes);
    model->size_bytes = size_bytes;
    if (disk)
        assert_ok(sbckpt_disk_resize(disk, size_bytes, NULL, NULL, &test_error));
}

void model_step(disk_model *model, sbckpt_disk *disk, uint64_t *seed)
{
    static const uint64_t grains[] = {1, 512, SB_PAGE, SB_PAGE};
    uint64_t grain = grains[test_random(seed) % SB_COUNT(grains)];
    uint64_t longest = test_random(seed) % 32 ? 5 * SB_PAGE : 3 * SB_MIB / 2;
    uint64_t offset = test_random(seed) % model->size_bytes / grain * grain;
    uint64_t length = test_random(seed) % longest / grain * grain;
    length = sb_min(length, model->size_bytes - offset);
    uint64_t choice = test_random(seed) % 40;
    if (choice == 0)
        model_resize(model, disk, SB_MIB + test_random(seed) % (2 * SB_MIB) / grain * grain);
    else if (choice < 5)
        model_zero(model, disk, offset, length);
    else if (choice < 8)
        model_discard(model, disk, offset, length);
    else
        model_write(model, disk, offset, length, seed);
}

static void assert_bytes_equal(const uint8_t *bytes, const disk_model *model)
{
    if (memcmp(bytes, model->bytes, model->size_bytes) == 0)
        return;
    size_t offset = 0;
    while (bytes[offset] == model->bytes[offset])
        offset++;
    fail_msg("byte %zu is %#x, not %#x", offset, bytes[offset], model->bytes[offset]);
}

void assert_disk_equal(sbckpt_disk *disk, const disk_model *model)
{
    static uint8_t bytes[MODEL_BYTES_MAX];
    memset(bytes, 0xee, sizeof(bytes));
    assert_int_equal(sbckpt_disk_size(disk), model->size_bytes);
    assert_ok(disk_read(disk, 0, bytes, model->size_bytes));
    assert_bytes_equal(bytes, model);
}

void assert_volume_equal(const disk_rig *rig, const char *id, const char *volume,
                         const disk_model *model)
{
    static uint8_t bytes[MODEL_BYTES_MAX];
    sbckpt_snapshot *snapshot;
    const sbckpt_volume *found;
    assert_ok(sbckpt_snapshot_open(rig->store, id, &snapshot, &test_error));
    assert_ok(sbckpt_snapshot_find_disk(snapshot, volume, &found, &test_error));
    assert_int_equal(sbckpt_volume_size(found), model->size_bytes);
    assert_ok(sbckpt_volume_read(found, 0, bytes, model->size_bytes, &test_error));
    sbckpt_snapshot_close(snapshot);
    assert_bytes_equal(bytes, model);
}

static int series_keep(void *kept, const sbckpt_series_info *series)
{
    *(sbckpt_series_info *)kept = *series;
    return 0;
}

void assert_latest(const disk_rig *rig, const char *series, uint64_t number, bool has_journal)
{
    sbckpt_series_info info;
    assert_ok(sbckpt_series_describe(rig->store, series, series_keep, &info, &test_error));
    assert_int_equal(info.latest, number);
    assert_int_equal(info.has_journal, has_journal);
}

void completion_note(void *opaque, int result)
{
    completion *done = opaque;
    SB_LOCKED(&done->lock);
    done->count++;
    done->failures += result != 0;
    pthread_cond_broadcast(&done->changed);
}

void completion_wait(completion *done, unsigned count)
{
    SB_LOCKED(&done->lock);
    while (done->count < count)
        pthread_cond_wait(&done->changed, &done->lock);
}
