/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Opens and closes snapshots, and finds their volumes. Opening finds the entry, takes a lease, and
 * then checks that the entry is still listed. Only in that order is the lease sure to be seen by a
 * collector that would free the snapshot (catalog/lease.h).
 */
#include "reader/snapshot.h"

#include "catalog/parent.h"

int sb_snapshot_blame(const sbckpt_snapshot *snapshot, int code, sbckpt_error *error)
{
    if (code == -EBADMSG && snapshot->is_gone) {
        sb_error_prefix(error, "%s was removed, and gc has freed it, while this process %s",
                        snapshot->root.id,
                        snapshot->lease ? "was silent past its lease" : "read it without a lease");
        return code;
    }
    return sb_root_blame(&snapshot->root, code, error);
}

static int lease_take(sbckpt_snapshot *snapshot, sbckpt_error *error)
{
    sbckpt_error cause;
    int result = sb_lease_take(snapshot->store, &(sb_lease_terms){&snapshot->root, 1},
                               sb_snapshot_lapsed, snapshot, &snapshot->lease, &cause);
    if (result != -EPERM && result != -ENOSPC)
        return result ? sb_fail_with(error, &cause) : 0;
    sb_store_warn(snapshot->store,
                  "%s is read without a lease, as %s; if it is removed, gc can end this process",
                  snapshot->root.id,
                  result == -EPERM ? "this credential is read-only" : "the store is full");
    return 0;
}

static int volumes_load(sbckpt_snapshot *snapshot, sbckpt_error *error)
{
    sb_manifest *manifest = &snapshot->manifest;
    int result =
        sb_manifest_load(&snapshot->store->pack_reader, snapshot->root.manifest, manifest, error);
    SB_TRY(sb_snapshot_blame(snapshot, result, error));
    sbckpt_volume *volumes = calloc(manifest->count + 1, sizeof(*volumes));
    if (!volumes)
        return sb_fail_memory(error);
    for (size_t i = 0; i < manifest->count; i++)
        volumes[i] =
            (sbckpt_volume){snapshot, manifest->volumes[i].name, manifest->volumes[i].tree};
    pthread_mutex_lock(&snapshot->lease_lock);
    snapshot->volumes = volumes;
    pthread_mutex_unlock(&snapshot->lease_lock);
    sb_successors_watch(snapshot);
    return 0;
}

static sbckpt_snapshot *snapshot_new(sbckpt_store *store)
{
    sbckpt_snapshot *snapshot = malloc(sizeof(*snapshot));
    if (snapshot)
        *snapshot = (sbckpt_snapshot){
            .holders = 1, .store = sb_store_ref(store), .lease_lock = PTHREAD_MUTEX_INITIALIZER};
    return snapshot;
}

/* -EAGAIN if it was removed just now: the id may have come to name another. */
static int snapshot_try_open(sbckpt_store *store, const char *id, sbckpt_snapshot **result,
                             sbckpt_error *error)
{
    SB_AUTO_SNAPSHOT sbckpt_snapshot *snapshot = snapshot_new(store);
    if (!snapshot)
        return sb_fail_memory(error);
    SB_TRY(sb_entry_find(store, id, &snapshot->entry, error));
    SB_TRY(sb_parent_check(store, &snapshot->entry, error));
    snapshot->root.manifest = snapshot->entry.manifest;
    memcpy(snapshot->root.id, snapshot->entry.id, SBCKPT_ID_BYTES);

    bool listed;
    SB_TRY(lease_take(snapshot, error));
    SB_TRY(sb_entry_is_listed(store, snapshot->root.id, snapshot->root.manifest, &listed, error));
    if (!listed)
        return -EAGAIN;
    SB_TRY(volumes_load(snapshot, error));
    *result = SB_STEAL(snapshot);
    return 0;
}

int sbckpt_snapshot_open(sbckpt_store *store, const char *id, sbckpt_snapshot **snapshot,
                         sbckpt_error *error)
{
    int result;
    do
        result = snapshot_try_open(store, id, snapshot, error);
    while (result == -EAGAIN);
    return result;
}

typedef SB_ARRAY(uint64_t) number_list;

static int number_note(void *numbers, const sb_pair *pair)
{
    return SB_APPEND(NULL, (number_list *)numbers, sb_key_number(pair->key));
}

/* Only the keys are listed, since an entry may be what is damaged. */
int sb_snapshot_open_newest_sound(sbckpt_store *store, const sb_series *series,
                                  sbckpt_snapshot **snapshot, sbckpt_error *error)
{
    SB_AUTO_ARRAY number_list numbers = {0};
    int result =
        sb_numbered_scan(store, series->shard.text, sb_series_prefix(series, SB_KEY_ENTRY).text, "",
                         0, number_note, &numbers, error);
    SB_TRY(result == -ENOMEM ? sb_fail_memory(error) : result);
    while (numbers.count > 0) {
        char id[SBCKPT_ID_BYTES];
        uint64_t number = numbers.items[--numbers.count];
        sb_id_format(id, series->name, number);
        result = number ? sbckpt_snapshot_open(store, id, snapshot, error) : -ENOENT;
        if (result != -EBADMSG && result != -ENOENT)
            return result;
    }
    return 0;
}

int sb_snapshot_open_root(sbckpt_store *store, const sb_series *series, const sb_root *root,
                          sbckpt_snapshot **result, sbckpt_error *error)
{
    SB_AUTO_SNAPSHOT sbckpt_snapshot *snapshot = snapshot_new(store);
    if (!snapshot)
        return sb_fail_memory(error);
    sb_id id;
    sb_entry *entry = &snapshot->entry;
    snapshot->root = *root;
    entry->series_id = series->id;
    memcpy(entry->series, series->name, sizeof(entry->series));
    entry->info = (sbckpt_info){.id = snapshot->root.id,
                                .series = entry->series,
                                .number = sb_id_parse(root->id, &id, NULL) == 0 ? id.number : 0,
                                .kind = SBCKPT_IMAGE,
                                .stats = &entry->stats};
    SB_TRY(lease_take(snapshot, error));
    SB_TRY(volumes_load(snapshot, error));
    *result = SB_STEAL(snapshot);
    return 0;
}

sbckpt_snapshot *sbckpt_snapshot_ref(sbckpt_snapshot *snapshot)
{
    snapshot->holders++;
    return snapshot;
}

void sbckpt_snapshot_close(sbckpt_snapshot *snapshot)
{
    if (!snapshot || --snapshot->holders > 0)
        return;
    if (snapshot->lease) {
        pthread_mutex_lock(&snapshot->lease_lock);
        snapshot->is_abandoned = true;
        sb_lease_release(snapshot->lease);
        pthread_mutex_unlock(&snapshot->lease_lock);
        sb_lease_free(snapshot->lease);
    }
    if (snapshot->volumes)
        sb_successors_unwatch(snapshot);
    for (size_t i = 0; snapshot->volumes && i < snapshot->manifest.count; i++)
        sb_stand_ins_free(snapshot->volumes[i].stand_in);
    sb_read_observer *observer = snapshot->observer;
    if (observer)
        observer->free(observer);
    sb_entry_free(&snapshot->entry);
    sb_manifest_free(&snapshot->manifest);
    free(snapshot->volumes);
    sbckpt_store_close(snapshot->store);
    free(snapshot);
}

const sbckpt_info *sbckpt_snapshot_get_info(const sbckpt_snapshot *snapshot)
{
    return &snapshot->entry.info;
}

sbckpt_store *sbckpt_snapshot_get_store(const sbckpt_snapshot *snapshot)
{
    return snapshot->store;
}

const sbckpt_volume *sbckpt_snapshot_volume_at(const sbckpt_snapshot *snapshot, size_t index)
{
    return index < snapshot->manifest.count ? &snapshot->volumes[index] : NULL;
}

static void names_append(const sbckpt_snapshot *snapshot, const char *prefix, sbckpt_error *error)
{
    const char *separator = "; it has ";
    for (size_t i = 0; i < snapshot->manifest.count; i++) {
        if (sb_has_prefix(snapshot->volumes[i].name, prefix)) {
            sb_error_suffix(error, "%s%s", separator, snapshot->volumes[i].name);
            separator = ", ";
        }
    }
}

static int volume_find(const sbckpt_snapshot *snapshot, const char *name, const char *prefix,
                       const sbckpt_volume **volume, sbckpt_error *error)
{
    const sb_named_tree *found = sb_manifest_find(&snapshot->manifest, name);
    if (found) {
        *volume = &snapshot->volumes[found - snapshot->manifest.volumes];
        return 0;
    }
    sb_error_set(error, -ENOENT, "%s has no volume %s", snapshot->root.id, name);
    names_append(snapshot, prefix, error);
    return -ENOENT;
}

int sbckpt_snapshot_find_volume(const sbckpt_snapshot *snapshot, const char *name,
                                const sbckpt_volume **volume, sbckpt_error *error)
{
    return volume_find(snapshot, name, "", volume, error);
}

int sbckpt_snapshot_find_disk(const sbckpt_snapshot *snapshot, const char *name,
                              const sbckpt_volume **volume, sbckpt_error *error)
{
    if (name) {
        char full[SBCKPT_VOLUME_NAME_MAX + 2];
        snprintf(full, sizeof(full), "%s%s", sb_drive_prefix(name), name);
        return volume_find(snapshot, full, SBCKPT_DISK_PREFIX, volume, error);
    }

    size_t count = 0;
    for (size_t i = 0; i < snapshot->manifest.count; i++)
        if (sb_has_prefix(snapshot->volumes[i].name, SBCKPT_DISK_PREFIX) && count++ == 0)
            *volume = &snapshot->volumes[i];
    if (count == 0)
        return sb_fail(error, -ENOENT, "%s has no disk", snapshot->root.id);
    if (count == 1)
        return 0;
    sb_error_set(error, -EINVAL, "%s has several disks, so name a volume", snapshot->root.id);
    names_append(snapshot, SBCKPT_DISK_PREFIX, error);
    return -EINVAL;
}
