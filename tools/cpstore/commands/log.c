/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore log" draws the history, oldest first, with each side branch to the right. */
#include "output.h"

#define LANES_MAX 20
#define LABEL_COLUMNS 32

static int lanes_print(size_t depth)
{
    int count = depth < LANES_MAX ? (int)depth : LANES_MAX;
    for (int i = 0; i < count; i++)
        fputs("| ", stdout);
    return 2 * count;
}

static json_t *row_to_json(const sbckpt_history_row *row)
{
    return json_pack("{ss ss sI ss? sb ss sb ss so}", "id", row->id, "first", row->first_id,
                     "count", (json_int_t)row->count, "parent", row->parent, "gap", row->has_gap,
                     "kind", kind_name(row->kind), "final", row->final, "time",
                     phrase_time(row->time_ns).text, "tags",
                     texts_to_json(row->tags, row->tag_count));
}

static void row_describe(const sbckpt_history_row *row)
{
    if (row->count > 1) {
        printf("%" PRIu64 " checkpoints", row->count);
        return;
    }
    fputs(phrase_time(row->time_ns).text, stdout);
    if (row->kind != SBCKPT_CHECKPOINT)
        printf("  %s%s", row->final ? "final " : "", kind_name(row->kind));
    for (size_t i = 0; i < row->tag_count; i++)
        printf("%s%s%s", i == 0 ? "  (" : ", ", row->tags[i], i + 1 == row->tag_count ? ")" : "");
    if (row->has_gap)
        fputs("  after removed ones", stdout);
}

static int row_print(void *opaque, const sbckpt_history_row *row)
{
    listing *list = opaque;
    if (list->cli->json)
        return listing_add_json(list, row_to_json(row));
    if (list->count++ > 0 && !row->parent)
        putchar('\n');
    if (row->starts_branch) {
        lanes_print(row->depth - 1);
        puts("|\\");
    }
    int used = lanes_print(row->depth);
    used += row->count > 1 ? printf(": %s to %s", row->first_id, strchr(row->id, '@'))
                           : printf("* %s", row->id);
    printf("%*s  ", used < LABEL_COLUMNS ? LABEL_COLUMNS - used : 0, "");
    row_describe(row);
    putchar('\n');
    return output_check(list->cli);
}

static int run(cli *c)
{
    CLI_TRY(cli_store_open(c));
    listing list = {c};
    CLI_TRY(sbckpt_history_walk(c->store, c->arguments[0], !cli_flag(c, "all"), row_print, &list,
                                &c->error));
    listing_end(&list);
    return 0;
}

const cli_command command_log = {
    .name = "log",
    .arguments = "[SERIES|ID]",
    .summary = "Show what branched from what",
    .description = "Draws a series with its ancestors and the series that began from it, a\n"
                   "snapshot with its ancestors, or the whole store. The oldest come first.",
    .example = "cpstore log work",
    .options =
        (const cli_option[]){
            {"all", NULL, "do not fold runs of plain checkpoints"},
            {0},
        },
    .run = run,
};
