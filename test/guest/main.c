// SPDX-License-Identifier: LGPL-2.1-or-later
#include "workload.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "usage: workload job\n"
                            "       workload word\n"
                            "       workload busy RAM_MIB DISK_MIB REST_MS\n"
                            "       workload ring RANK COUNT\n"
                            "       workload exercise REST_MS DEVICE...\n"
                            "       workload fill PATH MIB SEED\n"
                            "       workload verify PATH MIB SEED";

static uint64_t number_parse(const char *text)
{
    char *end = NULL;
    uint64_t number = strtoull(text, &end, 10);

    if (end == text || *end != '\0') {
        errx(2, "%s is not a number", text);
    }
    return number;
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);

    if (argc == 2 && strcmp(argv[1], "job") == 0) {
        job_run();
    } else if (argc == 2 && strcmp(argv[1], "word") == 0) {
        word_run();
    } else if (argc == 5 && strcmp(argv[1], "busy") == 0) {
        busy_run(number_parse(argv[2]), number_parse(argv[3]), number_parse(argv[4]));
    } else if (argc == 4 && strcmp(argv[1], "ring") == 0) {
        ring_run(number_parse(argv[2]), number_parse(argv[3]));
    } else if (argc >= 4 && strcmp(argv[1], "exercise") == 0) {
        exercise_run(number_parse(argv[2]), (size_t)argc - 3, argv + 3);
    } else if (argc == 5 && strcmp(argv[1], "fill") == 0) {
        pattern_fill(argv[2], number_parse(argv[3]), number_parse(argv[4]));
    } else if (argc == 5 && strcmp(argv[1], "verify") == 0) {
        pattern_verify(argv[2], number_parse(argv[3]), number_parse(argv[4]));
    } else {
        errx(2, "%s", usage);
    }
    return 0;
}
