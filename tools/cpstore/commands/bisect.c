/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore bisect" finds the first checkpoint in which a command fails. */
#include <unistd.h>

#include "guest_command.h"
#include "output.h"

static void trial_print(void *count, const sbckpt_trial *trial)
{
    char head[80];
    snprintf(head, sizeof(head), "trial %u, among %" PRIu64, ++*(unsigned *)count, trial->suspects);
    if (trial->failure)
        cli_say("%s: skipped %s", head, trial->failure->message);
    else if (trial->exit_status == 0)
        cli_say("%s: %s passes", head, trial->id);
    else
        cli_say("%s: %s %s, with status %d", head, trial->id,
                trial->exit_status == SBCKPT_BISECT_SKIP ? "is skipped" : "fails",
                trial->exit_status);
}

/* A bare number or tag is one of the series. */
static int end_resolve(cli *c, const char *given, char id[SBCKPT_ID_BYTES])
{
    char typed[2 * SBCKPT_ID_BYTES];
    snprintf(typed, sizeof(typed), "%s@%s", c->arguments[0], given);
    return sbckpt_snapshot_resolve(c->store, strchr(given, '@') ? given : typed, id, &c->error);
}

static int run(cli *c)
{
    CLI_CLEANUP(guest_command_free) guest_command command = {0};
    CLI_TRY(sbckpt_series_name_check(c->arguments[0], &c->error));
    CLI_TRY(guest_command_parse(c, &command));
    command.exec.input_fd = -1;
    command.exec.output_fd = STDERR_FILENO;
    CLI_TRY(cli_store_open(c));

    char good[SBCKPT_ID_BYTES], bad[SBCKPT_ID_BYTES], before[SBCKPT_ID_BYTES],
        first[SBCKPT_ID_BYTES];
    unsigned trials = 0;
    CLI_TRY(end_resolve(c, cli_flag(c, "bad") ? cli_text(c, "bad") : "latest", bad));
    CLI_TRY(cli_flag(c, "good") ? end_resolve(c, cli_text(c, "good"), good) : 0);
    sbckpt_bisect_options options = SBCKPT_INIT(
        sbckpt_bisect_options, .exec = &command.exec, .good = cli_flag(c, "good") ? good : NULL,
        .bad = bad, .on_trial = trial_print, .opaque = &trials);
    CLI_TRY(sbckpt_bisect(c->store, &options, before, first, &c->error));
    if (c->json)
        return output_json(c,
                           json_pack("{ss ss si}", "id", first, "good", before, "trials", trials));
    cli_say("the command last passes in %s", before);
    return output_id(c, first);
}

const cli_command command_bisect = {
    .name = "bisect",
    .arguments = "SERIES -- COMMAND...",
    .passes_rest = true,
    .summary = "Find the first checkpoint in which a command fails",
    .description =
        "Runs it as exec does, in ancestors of the bad checkpoint. Status 125 skips one.\n"
        "Its output, and the progress, go to standard error.",
    .example = "cpstore bisect work -- test -e /root/notes\n"
               "cpstore bisect work --good work@-1h -- nginx -t",
    .options =
        (const cli_option[]){
            {"good", "ID", "one in which it passes (default: look for one)"},
            {"bad", "ID", "one in which it fails (default: the newest)"},
            GUEST_COMMAND_OPTIONS,
            {0},
        },
    .run = run,
};
