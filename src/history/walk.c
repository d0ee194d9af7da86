/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Lays a graph out in rows. Of a snapshot's children, one goes on with its line: that of its own
 * series which leads furthest. The others are side branches.
 */
#include "history/graph.h"

typedef struct links {
    sb_node_index first_child, next_sibling; /* oldest first; the roots are the children of 0 */
    sb_node_index heir;
} links;

typedef struct branch {
    sb_node_index node;
    size_t depth;
    bool is_side;
} branch;

typedef struct layout {
    sb_graph graph;
    links *links;
    SB_ARRAY(branch) waiting; /* a stack */
    bool folds;
    sbckpt_history_fn *on_row;
    void *opaque;
} layout;

static void layout_free(layout *job)
{
    sb_graph_free(&job->graph);
    free(job->links);
    free(job->waiting.items);
}

static int series_include(sb_graph *graph, const char *name)
{
    sb_history_series series;
    SB_TRY(sb_graph_load(graph, name, &series));
    for (sb_node_index node = series.first; node < series.end; node++)
        SB_TRY(sb_graph_include(graph, node));
    return 0;
}

typedef struct offshoot {
    const char *name;
    char from[SBCKPT_NAME_MAX + 1]; /* the series of its oldest snapshot's parent, or "" */
} offshoot;

static int origin_note(void *opaque, const sb_entry *entry)
{
    sb_id parent;
    if (entry->info.parent && sb_id_parse(entry->info.parent, &parent, NULL) == 0)
        stpcpy(((offshoot *)opaque)->from, parent.series);
    return 0;
}

/* Includes a series, those that began from it, those that began from them, and so on. */
static int family_include(sb_graph *graph, const sb_series_list *all, const char *name)
{
    SB_AUTO_FREE offshoot *others = calloc(all->count + 1, sizeof(*others));
    SB_AUTO_ARRAY SB_ARRAY(const char *) family = {0};
    if (!others)
        return sb_fail_memory(graph->error);
    for (size_t i = 0; i < all->count; i++) {
        others[i].name = all->items[i].name;
        SB_TRY(sb_entries_scan(graph->store, &all->items[i], 0, 1, origin_note, &others[i],
                               graph->error));
    }
    SB_TRY(SB_APPEND(graph->error, &family, name));
    for (size_t done = 0; done < family.count; done++) {
        SB_TRY(series_include(graph, family.items[done]));
        for (size_t i = 0; i < all->count; i++) {
            if (strcmp(others[i].from, family.items[done]) != 0)
                continue;
            *others[i].from = '\0';
            SB_TRY(SB_APPEND(graph->error, &family, others[i].name));
        }
    }
    return 0;
}

static int subject_include(sb_graph *graph, const char *subject)
{
    if (subject && strchr(subject, '@')) {
        sb_node_index node;
        SB_TRY(sb_graph_find(graph, subject, &node));
        return sb_graph_include(graph, node);
    }
    if (subject)
        SB_TRY(sb_series_find(graph->store, subject, &(sb_series){0}, graph->error));
    SB_AUTO_ARRAY sb_series_list all = {0};
    SB_TRY(sb_series_list_begun(graph->store, &all, graph->error));
    if (subject)
        return family_include(graph, &all, subject);
    for (size_t i = 0; i < all.count; i++)
        SB_TRY(series_include(graph, all.items[i].name));
    return 0;
}

/* Newest first, so that each series' last snapshot claims the way to it before any other. */
static void links_make(layout *job)
{
    const sb_history_node *nodes = job->graph.nodes.items;
    links *all = job->links;
    for (sb_node_index node = (sb_node_index)job->graph.nodes.count; node-- > 1;) {
        if (!nodes[node].included_by)
            continue;
        all[node].next_sibling = all[nodes[node].parent].first_child;
        all[nodes[node].parent].first_child = node;
        for (sb_node_index at = node, above; (above = nodes[at].parent); at = above) {
            if (all[above].heir || nodes[above].series != nodes[at].series)
                break;
            all[above].heir = at;
        }
    }
    for (sb_node_index node = 1; node < job->graph.nodes.count; node++)
        if (!all[node].heir && !all[all[node].first_child].next_sibling)
            all[node].heir = all[node].first_child;
}

static bool has_only_heir(const layout *job, sb_node_index node)
{
    const sb_history_node *nodes = job->graph.nodes.items;
    sb_node_index heir = job->links[node].heir;
    return heir && job->links[node].first_child == heir && !job->links[heir].next_sibling &&
           nodes[heir].series == nodes[node].series;
}

static bool is_plain(const layout *job, sb_node_index index)
{
    const sb_history_node *node = &job->graph.nodes.items[index];
    return job->folds && node->kind == SBCKPT_CHECKPOINT && node->tag_count == 0 &&
           has_only_heir(job, index) && has_only_heir(job, node->parent);
}

/* Reports the row that begins at the branch's node, and moves that on to the row's last. */
static int row_report(const layout *job, branch *at)
{
    sb_node_index first = at->node;
    uint64_t count = 1;
    for (; is_plain(job, at->node) && is_plain(job, job->links[at->node].heir); count++)
        at->node = job->links[at->node].heir;

    const sb_history_node *start = &job->graph.nodes.items[first];
    const sb_history_node *last = &job->graph.nodes.items[at->node];
    char id[SBCKPT_ID_BYTES], first_id[SBCKPT_ID_BYTES], parent[SBCKPT_ID_BYTES];
    sb_graph_format_id(&job->graph, at->node, id);
    sb_graph_format_id(&job->graph, first, first_id);
    sb_graph_format_id(&job->graph, start->parent, parent);
    sbckpt_history_row row = {
        .id = id,
        .first_id = first_id,
        .count = count,
        .parent = start->parent ? parent : NULL,
        .has_gap = start->has_gap,
        .kind = (sbckpt_kind)last->kind,
        .final = last->final,
        .time_ns = last->time_ns,
        .tags = (const char *const *)last->tags,
        .tag_count = last->tag_count,
        .depth = at->depth,
        .starts_branch = at->is_side,
    };
    return job->on_row(job->opaque, &row);
}

static int children_push(layout *job, sb_node_index node, size_t depth)
{
    sbckpt_error *error = job->graph.error;
    sb_node_index heir = job->links[node].heir;
    if (heir)
        SB_TRY(SB_APPEND(error, &job->waiting, (branch){heir, depth}));
    size_t first = job->waiting.count;
    for (sb_node_index child = job->links[node].first_child; child;
         child = job->links[child].next_sibling)
        if (child != heir)
            SB_TRY(
                SB_APPEND(error, &job->waiting, (branch){child, depth + (node != 0), node != 0}));
    for (size_t last = job->waiting.count; first + 1 < last; first++) {
        branch moved = job->waiting.items[first];
        job->waiting.items[first] = job->waiting.items[--last];
        job->waiting.items[last] = moved;
    }
    return 0;
}

int sbckpt_history_walk(sbckpt_store *store, const char *subject, bool folds,
                        sbckpt_history_fn *on_row, void *opaque, sbckpt_error *error)
{
    SB_CLEANUP(layout_free)
    layout job = {{store, error}, .folds = folds, .on_row = on_row, .opaque = opaque};
    SB_TRY(subject_include(&job.graph, subject));
    job.links = calloc(job.graph.nodes.count + 1, sizeof(*job.links));
    if (!job.links)
        return sb_fail_memory(error);
    links_make(&job);
    SB_TRY(children_push(&job, 0, 0));
    while (job.waiting.count > 0) {
        branch at = job.waiting.items[--job.waiting.count];
        SB_TRY(row_report(&job, &at));
        SB_TRY(children_push(&job, at.node, at.depth));
    }
    return 0;
}
