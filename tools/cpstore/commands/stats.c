/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore stats" reports what each snapshot of a series cost, as a table, CSV or JSON. */
#include "output.h"

typedef struct report {
    listing list;
    uint64_t stored_bytes, dirty_pages;
    uint64_t *pauses_ns; /* for the table's last line */
    size_t pause_count, pause_capacity;
} report;

static int json_row(void *opaque, const sbckpt_info *info)
{
    json_t *row = json_pack("{ss ss ss sI}", "id", info->id, "kind", kind_name(info->kind), "time",
                            phrase_time(info->time_ns).text, "guest_time_ns",
                            (json_int_t)info->guest_time_ns);
    json_object_update_new(row, stats_to_json(info->stats));
    return listing_add_json(&((report *)opaque)->list, row);
}

static void csv_heading(void)
{
    printf("id,kind,time,guest_time_ns");
    for (const stats_field *field = stats_fields; field->name; field++)
        printf(",%s", field->name);
    putchar('\n');
}

static int csv_row(void *opaque, const sbckpt_info *info)
{
    report *r = opaque;
    if (r->list.count++ == 0)
        csv_heading();
    printf("%s,%s,%s,%" PRId64, info->id, kind_name(info->kind), phrase_time(info->time_ns).text,
           info->guest_time_ns);
    for (const stats_field *field = stats_fields; field->name; field++)
        printf(",%" PRIu64, stats_value(info->stats, field));
    putchar('\n');
    return output_check(r->list.cli);
}

static int pause_note(report *r, uint64_t pause_ns)
{
    if (r->pause_count == r->pause_capacity) {
        r->pause_capacity = 2 * r->pause_capacity + 64;
        uint64_t *grown = reallocarray(r->pauses_ns, r->pause_capacity, sizeof(*grown));
        if (!grown)
            return cli_fail_errno(r->list.cli, "cannot sum up the series");
        r->pauses_ns = grown;
    }
    r->pauses_ns[r->pause_count++] = pause_ns;
    return 0;
}

static int table_row(void *opaque, const sbckpt_info *info)
{
    report *r = opaque;
    const sbckpt_stats *s = info->stats;
    int width = (int)strlen(info->series) + (int)strlen("@99999");
    char heading[SBCKPT_ID_BYTES + 100];
    snprintf(heading, sizeof(heading), "%-*s %9s %9s %9s %9s %9s %9s %9s %10s", width, "ID",
             "PAUSE", "STABLE", "DIRTY", "ZERO", "DUPLICATE", "DELTA", "WHOLE", "STORED");
    listing_add_row(&r->list, heading);
    printf("%-*s %9s %9s %9" PRIu64 " %9" PRIu64 " %9" PRIu64 " %9" PRIu64 " %9" PRIu64 " %10s\n",
           width, info->id, s->pause_ns ? phrase_duration(s->pause_ns).text : "-",
           phrase_duration(s->stable_ns).text, s->dirty_pages, s->zero_pages, s->duplicate_pages,
           s->delta_pages, s->whole_pages, phrase_size(s->stored_bytes).text);
    r->stored_bytes += s->stored_bytes;
    r->dirty_pages += s->dirty_pages;
    CLI_TRY(output_check(r->list.cli));
    return s->pause_ns ? pause_note(r, s->pause_ns) : 0;
}

static int number_compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static void table_summary(const report *r)
{
    printf("\n%zu snapshot%s: %s dirty, %s stored", r->list.count, plural(r->list.count),
           phrase_size(r->dirty_pages * SBCKPT_PAGE_BYTES).text, phrase_size(r->stored_bytes).text);
    if (r->pause_count > 0) {
        qsort(r->pauses_ns, r->pause_count, sizeof(*r->pauses_ns), number_compare);
        printf("; median pause %s, longest %s",
               phrase_duration(r->pauses_ns[r->pause_count / 2]).text,
               phrase_duration(r->pauses_ns[r->pause_count - 1]).text);
    }
    putchar('\n');
}

static void report_free(report *r)
{
    free(r->pauses_ns);
}

static int run(cli *c)
{
    bool csv = cli_flag(c, "csv");
    if (csv && c->json)
        return cli_fail_usage(c, "choose --csv or --json");
    CLI_TRY(sbckpt_series_name_check(c->arguments[0], &c->error));
    CLI_TRY(cli_store_open(c));
    CLI_CLEANUP(report_free) report r = {{c}};
    sbckpt_info_fn *row = c->json ? json_row : csv ? csv_row : table_row;
    CLI_TRY(sbckpt_series_list(c->store, c->arguments[0], 0, row, &r, &c->error));
    listing_end(&r.list);
    if (row == csv_row && r.list.count == 0)
        csv_heading();
    if (row == table_row && r.list.count > 0)
        table_summary(&r);
    return 0;
}

const cli_command command_stats = {
    .name = "stats",
    .arguments = "SERIES",
    .summary = "Show what each snapshot of a series cost",
    .description =
        "PAUSE is how long the guest stood still, and STABLE how long the snapshot took\n"
        "to be published. DIRTY counts 4 KiB pages; the next four say what became of "
        "them.",
    .example = "cpstore stats build --csv > build.csv",
    .options =
        (const cli_option[]){
            {"csv", NULL, "report in CSV, with the fields of --json"},
            {0},
        },
    .run = run,
};
