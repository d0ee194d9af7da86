/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Walks the difference of two trees, and then reads the directories of the packs that it names. */
#include "rewind/audit.h"

#define PACKS_AT_ONCE 256

void sb_audit_free(sb_audit *audit)
{
    sb_damage_free(&audit->damage);
    sb_refset_free(&audit->packs);
}

/* A list that is itself damaged is no reason to refuse. */
static int damage_list_load(sb_audit *audit, sbckpt_error *error)
{
    sbckpt_store *store = audit->target->store;
    uint64_t revision;
    if (audit->has_damage_list)
        return 0;
    int result = sb_damage_revision(store, audit->target->entry.series, &revision, error);
    if (result == 0 && revision != 0)
        result = sb_damage_load(store, &audit->damage, error);
    audit->has_damage_list = result == 0 || result == -EBADMSG;
    return audit->has_damage_list ? 0 : result;
}

typedef struct walk {
    sb_audit *audit;
    sb_audit_page_fn *on_page;
    void *opaque;
    sbckpt_error *error;
} walk;

static int page_audit(void *opaque, uint64_t page, sb_ref old, sb_ref ref)
{
    (void)old;
    const walk *job = opaque;
    sb_audit *audit = job->audit;
    if (!sb_ref_is_hole(ref)) {
        SB_TRY(damage_list_load(audit, job->error));
        if (sb_damage_has(&audit->damage, ref))
            return sb_pack_reader_damage(&audit->target->store->pack_reader, ref,
                                         "verify could not read a page", job->error);
        SB_TRY(sb_refset_put(&audit->packs, sb_ref_at(ref, 0), job->error));
    }
    return job->on_page ? job->on_page(job->opaque, page, job->error) : 0;
}

int sb_audit_volume(sb_audit *audit, const sbckpt_volume *base, const sbckpt_volume *volume,
                    sb_audit_page_fn *on_page, void *opaque, sbckpt_error *error)
{
    int result = sb_tree_diff(&audit->target->store->pack_reader, base ? base->tree : (sb_tree){0},
                              volume->tree, 0, UINT64_MAX, page_audit,
                              &(walk){audit, on_page, opaque, error}, error);
    return sb_snapshot_blame(audit->target, result, error);
}

int sb_audit_finish(sb_audit *audit, sbckpt_error *error)
{
    size_t total = audit->packs.pack_count;
    SB_AUTO_FREE sb_ref *packs = total ? sb_refset_packs(&audit->packs) : NULL;
    if (total && !packs)
        return sb_fail_memory(error);
    for (size_t first = 0; first < total; first += PACKS_AT_ONCE) {
        const sb_directory *directories[PACKS_AT_ONCE];
        size_t count = sb_min(PACKS_AT_ONCE, total - first);
        int result = sb_pack_reader_directories(&audit->target->store->pack_reader, packs + first,
                                                count, directories, error);
        for (size_t i = 0; i < count; i++)
            sb_item_drop(directories[i]);
        SB_TRY(sb_snapshot_blame(audit->target, result, error));
    }
    return 0;
}
