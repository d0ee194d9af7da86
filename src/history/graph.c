/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reads series into a graph, and follows parents from one to another. */
#include "history/graph.h"

#include "catalog/parent.h"

void sb_graph_free(sb_graph *graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sb_history_node *node = &graph->nodes.items[i];
        for (size_t j = 0; j < node->tag_count; j++)
            free(node->tags[j]);
        free(node->tags);
    }
    free(graph->nodes.items);
    free(graph->series.items);
}

/* It looks backwards, since the series that is being loaded is usually the last. */
static int series_index(sb_graph *graph, const char *name, uint32_t *index)
{
    for (*index = (uint32_t)graph->series.count; (*index)-- > 0;)
        if (strcmp(graph->series.items[*index].name, name) == 0)
            return 0;
    *index = (uint32_t)graph->series.count;
    SB_TRY(SB_APPEND(graph->error, &graph->series, (sb_history_series){0}));
    stpcpy(graph->series.items[*index].name, name);
    return 0;
}

static int tags_copy(sb_history_node *node, const sbckpt_info *info, sbckpt_error *error)
{
    size_t count = sb_min(info->tag_count, SB_TAGS_MAX);
    if (count > 0 && !(node->tags = calloc(count, sizeof(char *))))
        return sb_fail_memory(error);
    for (; node->tag_count < count; node->tag_count++)
        if (!(node->tags[node->tag_count] = strdup(info->tags[node->tag_count])))
            return sb_fail_memory(error);
    return 0;
}

static int node_add(void *opaque, const sbckpt_info *info)
{
    sb_graph *graph = opaque;
    sb_history_node node = {.number = info->number,
                            .time_ns = info->time_ns,
                            .kind = (uint8_t)info->kind,
                            .final = info->final};
    SB_TRY(series_index(graph, info->series, &node.series));
    sb_id parent;
    if (info->parent && sb_id_parse(info->parent, &parent, NULL) == 0) {
        node.parent_number = parent.number;
        SB_TRY(series_index(graph, parent.series, &node.parent_series));
    }
    SB_TRY(SB_APPEND(graph->error, &graph->nodes, node));
    return tags_copy(&graph->nodes.items[graph->nodes.count - 1], info, graph->error);
}

static int series_load(sb_graph *graph, uint32_t index)
{
    if (graph->series.items[index].is_loaded)
        return 0;
    if (graph->nodes.count == 0)
        SB_TRY(SB_APPEND(graph->error, &graph->nodes, (sb_history_node){0}));
    sb_series record;
    uint64_t after = 0;
    graph->series.items[index].first = (sb_node_index)graph->nodes.count;
    SB_TRY(sb_series_load(graph->store, graph->series.items[index].name, &record, graph->error));
    if (record.id != 0)
        SB_TRY(sb_entries_report(graph->store, &record, &after, UINT64_MAX, node_add, graph,
                                 graph->error));
    graph->series.items[index].end = (sb_node_index)graph->nodes.count;
    graph->series.items[index].is_loaded = true;
    return 0;
}

int sb_graph_load(sb_graph *graph, const char *name, sb_history_series *series)
{
    uint32_t index;
    SB_TRY(series_index(graph, name, &index));
    SB_TRY(series_load(graph, index));
    *series = graph->series.items[index];
    return 0;
}

/* The node with that number, or else the nearest before it; or 0. */
static sb_node_index node_near(const sb_graph *graph, const sb_history_series *series,
                               uint64_t number)
{
    sb_node_index first = series->first, end = series->end;
    while (first < end) {
        sb_node_index middle = first + (end - first) / 2;
        if (graph->nodes.items[middle].number <= number)
            first = middle + 1;
        else
            end = middle;
    }
    return first > series->first ? first - 1 : 0;
}

int sb_graph_find(sb_graph *graph, const char *id, sb_node_index *node)
{
    SB_AUTO_ENTRY sb_entry entry = {0};
    sb_history_series series;
    SB_TRY(sb_entry_find(graph->store, id, &entry, graph->error));
    SB_TRY(sb_graph_load(graph, entry.series, &series));
    *node = node_near(graph, &series, entry.info.number);
    if (graph->nodes.items[*node].number != entry.info.number)
        return sb_fail(graph->error, -ENOENT, "%s has just come or gone", entry.id);
    return 0;
}

int sb_graph_include(sb_graph *graph, sb_node_index index)
{
    uint32_t inclusion = ++graph->inclusions;
    while (index != 0 && graph->nodes.items[index].included_by == 0) {
        graph->nodes.items[index].included_by = inclusion;
        if (graph->nodes.items[index].parent_number == 0)
            break;
        SB_TRY(series_load(graph, graph->nodes.items[index].parent_series));
        sb_history_node *node = &graph->nodes.items[index];
        index = node_near(graph, &graph->series.items[node->parent_series], node->parent_number);
        if (graph->nodes.items[index].included_by == inclusion) /* its own ancestor */
            break;
        node->parent = index;
        node->has_gap = index && graph->nodes.items[index].number != node->parent_number;
    }
    return 0;
}

void sb_graph_format_id(const sb_graph *graph, sb_node_index index, char id[SBCKPT_ID_BYTES])
{
    const sb_history_node *node = &graph->nodes.items[index];
    sb_id_format(id, graph->series.items[node->series].name, node->number);
}
