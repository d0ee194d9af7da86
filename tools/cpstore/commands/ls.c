/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore ls" lists the series, or the snapshots of one, as they come. */
#include "output.h"

static int series_print(void *opaque, const sbckpt_series_info *series)
{
    listing *list = opaque;
    char latest[SBCKPT_ID_BYTES] = "-";
    if (series->latest)
        snprintf(latest, sizeof(latest), "%s@%" PRIu64, series->name, series->latest);
    if (list->cli->json)
        return listing_add_json(list, json_pack("{ss sI ss? ss?}", "name", series->name,
                                                "snapshots", (json_int_t)series->snapshot_count,
                                                "latest", series->latest ? latest : NULL, "writer",
                                                series->writer));
    listing_add_row(list, "SERIES                SNAPSHOTS  LATEST                    WRITER");
    printf("%-20s  %9" PRIu64 "  %-24s  %s\n", series->name, series->snapshot_count, latest,
           series->writer ? series->writer : "-");
    return output_check(list->cli);
}

static int snapshot_print(void *opaque, const sbckpt_info *info)
{
    listing *list = opaque;
    if (list->cli->json)
        return listing_add_json(list, info_to_json(info));
    int width = (int)strlen(info->series) + (int)strlen("@99999");
    char heading[SBCKPT_ID_BYTES + 80];
    snprintf(heading, sizeof(heading), "%-*s  %-11s  %-27s  %10s  %9s  TAGS", width, "ID", "KIND",
             "TIME", "GUEST TIME", "STORED");
    listing_add_row(list, heading);
    printf("%-*s  %-11s  %s  %10s  %9s", width, info->id,
           info->final ? "final image" : kind_name(info->kind), phrase_time(info->time_ns).text,
           info->guest_time_ns > 0 ? phrase_duration((uint64_t)info->guest_time_ns).text : "-",
           phrase_size(info->stats->stored_bytes).text);
    for (size_t i = 0; i < info->tag_count; i++)
        printf("%s%s", i == 0 ? "  " : ",", info->tags[i]);
    putchar('\n');
    return output_check(list->cli);
}

static int run(cli *c)
{
    const char *series = c->arguments[0];
    if (series)
        CLI_TRY(sbckpt_series_name_check(series, &c->error));
    CLI_TRY(cli_store_open(c));
    listing list = {c};
    CLI_TRY(series ? sbckpt_series_list(c->store, series, 0, snapshot_print, &list, &c->error)
                   : sbckpt_store_list(c->store, series_print, &list, &c->error));
    listing_end(&list);
    return 0;
}

const cli_command command_ls = {
    .name = "ls",
    .arguments = "[SERIES]",
    .summary = "List the series, or the snapshots of one",
    .description = "Snapshots come oldest first. STORED is what each added to the store.",
    .example = "cpstore ls build --json",
    .run = run,
};
