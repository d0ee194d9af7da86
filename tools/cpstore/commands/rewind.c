/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore rewind" has a running guest take a checkpoint, and then go to another. */
#include "output.h"

static int run(cli *c)
{
    char undo[SBCKPT_ID_BYTES];
    CLI_TRY(sbckpt_series_name_check(c->arguments[0], &c->error));
    CLI_TRY(cli_store_open(c));
    CLI_TRY(sbckpt_series_rewind(c->store, c->arguments[0], c->arguments[1], undo, &c->error));
    return output_id(c, undo);
}

const cli_command command_rewind = {
    .name = "rewind",
    .arguments = "SERIES ID",
    .arguments_min = 2,
    .arguments_max = 2,
    .summary = "Put the running guest of a series at a checkpoint",
    .description = "The guest may be on any node, and ID of any series of the same machine. The\n"
                   "guest first takes a checkpoint, whose id is printed: rewind to that to undo\n"
                   "this. Nothing is removed.",
    .example = "cpstore rewind work work@41",
    .run = run,
};
