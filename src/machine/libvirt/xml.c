/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Writes the lines of a domain's XML, so that text stays text. */
#include <stdio.h>

#include "machine/libvirt/domain.h"

const char *sb_xml_text(sb_command *command, const char *text)
{
    SB_CLEANUP(sb_buffer_free) sb_buffer out = {0};
    for (const char *next = text; *next; next++) {
        char reference[8];
        if (strchr("<>&'\"\t\n\r", *next))
            sb_buffer_put(&out, reference,
                          (size_t)snprintf(reference, sizeof(reference), "&#%d;", *next));
        else if ((unsigned char)*next >= ' ')
            sb_buffer_put(&out, next, 1);
        else
            sb_command_fail(command, -EINVAL,
                            "XML cannot hold the control character after \"%.*s\"",
                            (int)sb_min(next - text, 40), text);
    }
    sb_buffer_put(&out, "", 1);
    if (out.failed)
        sb_command_fail_memory(command);
    return out.failed ? "" : sb_command_text(command, "%s", (const char *)out.data);
}

void sb_xml_line(sb_domain *domain, sb_buffer *out, unsigned depth, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *line;
    int length = vasprintf(&line, format, values);
    va_end(values);
    if (length < 0) {
        sb_command_fail_memory(&domain->command);
        return;
    }
    while (depth-- > 0)
        sb_buffer_put(out, "  ", 2);
    sb_buffer_put(out, line, (size_t)length);
    sb_buffer_put(out, "\n", 1);
    free(line);
}

const char *sb_domain_file_add(sb_domain *domain, sb_domain_file file)
{
    sb_command *command = &domain->command;
    if (SB_APPEND(NULL, &domain->files, file) != 0)
        sb_command_fail_memory(command);
    return sb_xml_text(command, sb_command_text(command, "%s/%s", domain->folder, file.name));
}
