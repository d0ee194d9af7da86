/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * "cpstore rm" removes snapshots and series. Of several, it first checks each and turns it into
 * SERIES@N, since removing one changes what @latest and ~1 mean.
 */
#include "removed.h"

typedef char subject[SBCKPT_ID_BYTES];

static int subject_remove(cli *c, const char *name, const sbckpt_remove_options *options)
{
    int result = strchr(name, '@') ? sbckpt_snapshot_remove(c->store, name, options, &c->error)
                                   : sbckpt_series_remove(c->store, name, options, &c->error);
    if (result == -EACCES)
        cli_error_add(c, "; --force removes it all the same");
    return result;
}

static int id_note(void *name, const char *id)
{
    snprintf(name, sizeof(subject), "%s", id);
    return 0;
}

/* What is in use may be freed by an earlier removal, as a member is by that of its group. */
static int subject_check(cli *c, const char *typed, subject name)
{
    sbckpt_remove_options trial =
        SBCKPT_INIT(sbckpt_remove_options, .force = cli_flag(c, "force"), .dry_run = true,
                    .on_removed = strchr(typed, '@') ? id_note : NULL, .opaque = name);
    id_note(name, typed);
    int result = subject_remove(c, typed, &trial);
    if (result == -EBUSY && strchr(typed, '@'))
        return sbckpt_snapshot_resolve(c->store, typed, name, &c->error);
    return result == -EBUSY ? 0 : result;
}

static bool goes_anyway(subject *names, size_t count, size_t index)
{
    size_t series_length = strcspn(names[index], "@");
    for (size_t i = 0; i < count; i++) {
        bool is_its_series = names[index][series_length] && !names[i][series_length] &&
                             strncmp(names[i], names[index], series_length) == 0;
        if (is_its_series || (i < index && strcmp(names[i], names[index]) == 0))
            return true;
    }
    return false;
}

static int several_remove(cli *c, const sbckpt_remove_options *options)
{
    subject *names = calloc(c->argument_count, sizeof(*names));
    int result = names ? 0 : cli_fail_memory(c);
    for (size_t i = 0; result == 0 && i < c->argument_count; i++)
        result = subject_check(c, c->arguments[i], names[i]);
    for (size_t i = 0; result == 0 && i < c->argument_count; i++)
        if (!goes_anyway(names, c->argument_count, i))
            result = subject_remove(c, names[i], options);
    free(names);
    return result;
}

static int run(cli *c)
{
    listing list = {c};
    sbckpt_remove_options options =
        SBCKPT_INIT(sbckpt_remove_options, .force = cli_flag(c, "force"),
                    .dry_run = cli_flag(c, "dry-run"), .on_removed = removed_add, .opaque = &list);
    CLI_TRY(cli_store_open(c));
    CLI_TRY(c->argument_count == 1 ? subject_remove(c, c->arguments[0], &options)
                                   : several_remove(c, &options));
    return removed_end(&list);
}

const cli_command command_rm = {
    .name = "rm",
    .arguments = "ID|SERIES...",
    .summary = "Remove snapshots, or whole series",
    .description = "Clones, and guests that are running from it, carry on. A series that has a\n"
                   "living writer is in use. \"cpstore gc\" frees the space.",
    .example = "cpstore rm build@41 build@42\ncpstore rm --dry-run build",
    .options =
        (const cli_option[]){
            {"force", NULL, "remove tagged snapshots too"},
            {"dry-run", NULL, "only say what would be removed"},
            {0},
        },
    .run = run,
};
