/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each input is taken as a tree node and as a manifest. What parses must survive being coded. */
#include "catalog/manifest.h"
#include "fuzz.h"

static void node_try(sb_bytes input)
{
    sb_node node, again;
    if (sb_node_parse(input, &node) != 0)
        return;
    for (size_t i = 0; i < SB_FANOUT; i++)
        assert(node.refs[i].slot < SB_SLOTS_MAX);
    SB_AUTO_BUFFER sb_buffer stored = {0};
    sb_node_encode(&node, &stored);
    fuzz_must(sb_node_parse(sb_buffer_bytes(&stored), &again), NULL);
    assert(node.level == again.level && memcmp(node.refs, again.refs, sizeof(node.refs)) == 0);
}

static void manifest_try(sb_bytes input)
{
    sbckpt_error error;
    SB_AUTO_MANIFEST sb_manifest manifest = {0};
    SB_AUTO_MANIFEST sb_manifest again = {0};
    if (sb_manifest_parse(input, &manifest, &error) != 0)
        return;
    SB_AUTO_BUFFER sb_buffer stored = {0};
    sb_manifest_encode(&manifest, &stored);
    fuzz_must(sb_manifest_parse(sb_buffer_bytes(&stored), &again, &error), &error);
    for (size_t i = 0; i < manifest.count; i++) {
        const sb_named_tree *volume = &manifest.volumes[i];
        const sb_named_tree *found = sb_manifest_find(&again, volume->name);
        assert(found && sb_ref_equal(found->tree.root, volume->tree.root) &&
               found->tree.size_bytes == volume->tree.size_bytes);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    node_try((sb_bytes){data, length});
    manifest_try((sb_bytes){data, length});
    return 0;
}

void fuzz_make_seeds(void)
{
    SB_AUTO_BUFFER sb_buffer stored = {0};
    for (uint32_t run = 1; run <= SB_FANOUT; run *= 4) {
        sb_node node = {.level = run % 3};
        for (uint32_t i = 0; i < SB_FANOUT; i++)
            if (i / run % 5 != 1)
                node.refs[i] = (sb_ref){1 + i / run % 3, i / run, i};
        sb_node_encode(&node, &stored);
        fuzz_seed(sb_buffer_bytes(&stored));
        stored.length = 0;
    }

    SB_AUTO_MANIFEST sb_manifest manifest = {0};
    fuzz_must(sb_manifest_add(&manifest, "ram/pc.ram", (sb_tree){{1, 2, 3}, SB_GIB}, NULL), NULL);
    fuzz_must(sb_manifest_add(&manifest, "state", (sb_tree){.size_bytes = 100}, NULL), NULL);
    sb_manifest_encode(&manifest, &stored);
    fuzz_seed(sb_buffer_bytes(&stored));
}
