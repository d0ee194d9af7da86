/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Turns a failure of virsh into one message. */
#include "machine/libvirt/virsh.h"

#include "process/program.h"

int sb_virsh_run(const char *const *words, char **output, sbckpt_error *error)
{
    SB_AUTO_PROGRAM_RESULT sb_program_result ran = {0};
    SB_TRY(sb_program_run(words, &ran, error));
    if (ran.status == 0) {
        if (output)
            *output = SB_STEAL(ran.output);
        return 0;
    }
    /* It gives the cause after the failure, each on a line. */
    sb_error_set(error, -EIO, "virsh %s failed", words[2]);
    char *rest = ran.errors;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            sb_error_suffix(error, ": %s", sb_has_prefix(line, "error: ") ? line + 7 : line);
    return -EIO;
}
