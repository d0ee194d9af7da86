/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore info" describes one snapshot and its volumes. */
#include "output.h"

static int json_report(cli *c, const sbckpt_snapshot *snapshot)
{
    const sbckpt_info *info = sbckpt_snapshot_get_info(snapshot);
    json_t *report = info_to_json(info), *volumes = json_array();
    const sbckpt_volume *volume;
    for (size_t i = 0; (volume = sbckpt_snapshot_volume_at(snapshot, i)); i++) {
        json_t *item = json_pack("{ss sI}", "name", sbckpt_volume_name(volume), "size_bytes",
                                 (json_int_t)sbckpt_volume_size(volume));
        if (json_array_append_new(volumes, item) != 0)
            json_decref(report), report = NULL;
    }
    if (info->kind == SBCKPT_GROUP)
        json_object_set_new(report, "hold_ns", json_integer((json_int_t)info->hold_ns));
    json_object_set_new(report, "volumes", volumes);
    json_object_set_new(report, "stats", stats_to_json(info->stats));
    return output_json(c, report);
}

static void text_report(const sbckpt_snapshot *snapshot)
{
    const sbckpt_info *info = sbckpt_snapshot_get_info(snapshot);
    printf("id:          %s\n", info->id);
    printf("kind:        %s%s\n", kind_name(info->kind), info->final ? " (final)" : "");
    printf("parent:      %s\n", info->parent ? info->parent : info->parent_gone ? "gone" : "-");
    printf("time:        %s\n", phrase_time(info->time_ns).text);
    if (info->guest_time_ns > 0)
        printf("guest time:  %s\n", phrase_duration((uint64_t)info->guest_time_ns).text);
    if (info->recording)
        printf("exact:       at instruction %" PRIu64 "\n", info->instructions);
    if (info->stats->pause_ns > 0)
        printf("pause:       %s\n", phrase_duration(info->stats->pause_ns).text);
    if (info->kind == SBCKPT_GROUP)
        printf("hold:        %s\n", phrase_duration(info->hold_ns).text);
    printf("stored:      %s\n", phrase_size(info->stats->stored_bytes).text);
    printf("tags:       ");
    for (size_t i = 0; i < info->tag_count; i++)
        printf(" %s", info->tags[i]);
    printf("%s\n%s:\n", info->tag_count ? "" : " -", info->member_count ? "members" : "volumes");
    for (size_t i = 0; i < info->member_count; i++)
        printf("  %s\n", info->members[i]);
    const sbckpt_volume *volume;
    for (size_t i = 0; (volume = sbckpt_snapshot_volume_at(snapshot, i)); i++)
        printf("  %9s  %s\n", phrase_size(sbckpt_volume_size(volume)).text,
               sbckpt_volume_name(volume));
}

static int run(cli *c)
{
    CLI_AUTO_SNAPSHOT sbckpt_snapshot *snapshot = NULL;
    CLI_TRY(cli_snapshot_open(c, c->arguments[0], &snapshot));
    if (c->json)
        return json_report(c, snapshot);
    text_report(snapshot);
    return 0;
}

const cli_command command_info = {
    .name = "info",
    .arguments = "ID",
    .summary = "Describe a snapshot and its volumes",
    .example = "cpstore info build@latest",
    .run = run,
};
