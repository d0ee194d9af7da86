/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The snapshots of some series, each linked to its parent. A series is read whole, when it is first
 * needed. The links form trees, whatever the store says.
 *
 * A graph starts zeroed but for `store` and `error`, and is for one thread at a time.
 */
#ifndef SB_HISTORY_GRAPH_H
#define SB_HISTORY_GRAPH_H

#include "catalog/list.h"

/* Nodes go by their index, and the one at 0 stands for none. */
typedef uint32_t sb_node_index;

typedef struct sb_history_node {
    uint64_t number;
    int64_t time_ns;
    char **tags;
    uint64_t parent_number;         /* 0 if it has no parent */
    uint32_t series, parent_series; /* among the graph's */
    sb_node_index parent;           /* once it is included */
    uint16_t tag_count;
    uint8_t kind;
    bool final, has_gap;
    uint32_t included_by; /* 0, or which call of sb_graph_include() reached it */
} sb_history_node;

typedef struct sb_history_series {
    char name[SBCKPT_NAME_MAX + 1];
    bool is_loaded;
    sb_node_index first, end; /* by rising number */
} sb_history_series;

typedef struct sb_graph {
    sbckpt_store *store;
    sbckpt_error *error;
    SB_ARRAY(sb_history_node) nodes;
    SB_ARRAY(sb_history_series) series;
    uint32_t inclusions;
} sb_graph;

void sb_graph_free(sb_graph *graph);

/* A series that does not exist has no nodes. */
int sb_graph_load(sb_graph *graph, const char *name, sb_history_series *series);
/* The node of an id as users type it. */
int sb_graph_find(sb_graph *graph, const char *id, sb_node_index *node);

/* Marks a node and its ancestors as included, and sets their `parent`. */
int sb_graph_include(sb_graph *graph, sb_node_index node);

void sb_graph_format_id(const sb_graph *graph, sb_node_index node, char id[SBCKPT_ID_BYTES]);

#endif
