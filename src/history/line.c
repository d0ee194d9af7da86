/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Lists the checkpoints on the way from one snapshot to a descendant. */
#include "history/graph.h"

typedef SB_ARRAY(sb_node_index) node_list;

/* Newest first. `oldest` may be 0. */
static int ancestors_list(sb_graph *graph, sb_node_index oldest, sb_node_index newest,
                          node_list *line)
{
    SB_TRY(sb_graph_include(graph, newest));
    const sb_history_node *nodes = graph->nodes.items;
    size_t kept = 0;
    for (sb_node_index at = newest; at != 0; at = nodes[at].parent) {
        SB_TRY(SB_APPEND(graph->error, line, at));
        if (at == oldest)
            return 0;
        if (nodes[at].series == nodes[newest].series)
            kept = line->count;
    }
    line->count = kept;
    if (oldest == 0)
        return 0;
    char ids[2][SBCKPT_ID_BYTES];
    sb_graph_format_id(graph, oldest, ids[0]);
    sb_graph_format_id(graph, newest, ids[1]);
    return sb_fail(graph->error, -EINVAL,
                   "%s is no ancestor of %s; \"cpstore log %s\" shows those that are", ids[0],
                   ids[1], ids[1]);
}

int sbckpt_history_list_line(sbckpt_store *store, const char *oldest_id, const char *newest_id,
                             sbckpt_id_fn *on_checkpoint, void *opaque, sbckpt_error *error)
{
    SB_CLEANUP(sb_graph_free) sb_graph graph = {store, error};
    SB_AUTO_ARRAY node_list line = {0};
    sb_node_index oldest = 0, newest;
    SB_TRY(sb_graph_find(&graph, newest_id, &newest));
    if (oldest_id)
        SB_TRY(sb_graph_find(&graph, oldest_id, &oldest));
    SB_TRY(ancestors_list(&graph, oldest, newest, &line));
    for (size_t i = line.count; i-- > 0;) {
        char id[SBCKPT_ID_BYTES];
        sb_graph_format_id(&graph, line.items[i], id);
        if (graph.nodes.items[line.items[i]].kind == SBCKPT_CHECKPOINT)
            SB_TRY(on_checkpoint(opaque, id));
    }
    return 0;
}
