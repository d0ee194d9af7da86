/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Asks qemu-img whether an image is whole. QEMU itself reads what is cut off one as zeros. */
#include <fcntl.h>
#include <jansson.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "container.h"
#include "program.h"

#define CHECK_FOUND_CORRUPTION 2 /* qemu-img check's status */
#define CHECK_DID_NOT_FINISH 1
#define CHAIN_MAX 256

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_int_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static const json_t *specific_of(const json_t *info, const char *key)
{
    return json_object_get(json_object_get(json_object_get(info, "format-specific"), "data"), key);
}

/* Only a backing file may have no format, which QEMU then guesses as it will when it reads. */
static int tool_run(cli *c, const char *command, const container *image, program_result *ran)
{
    const char *argv[] = {"qemu-img", command, "--output=json", "--", image->path, NULL};
    const char *typed[] = {"qemu-img",    command, "--output=json", "-f",
                           image->format, "--",    image->path,     NULL};
    return program_run(c, image->format ? typed : argv, ran);
}

static int fail_unreadable(cli *c, const container *image, const program_result *ran)
{
    return cli_fail(c, -EIO,
                    "%s cannot be read as %s, and may be truncated, damaged or of an unknown "
                    "kind: %s",
                    image->name, image->format ? image->format : "an image", ran->complaint);
}

static int tool_ask(cli *c, const char *command, const container *image, json_t **answer)
{
    AUTO_PROGRAM_RESULT program_result ran = {0};
    CLI_TRY(tool_run(c, command, image, &ran));
    *answer = ran.status == 0 ? json_loads(ran.output, 0, NULL) : NULL;
    return *answer ? 0 : fail_unreadable(c, image, &ran);
}

/* An image can name any file of this host, whose bytes would then end up in the store. */
static const char *other_file_find(const json_t *info, const char *path)
{
    const char *other = text_of(info, "backing-filename");
    if (!other)
        other = json_string_value(specific_of(info, "data-file"));
    const json_t *extents = specific_of(info, "extents");
    for (size_t i = 0; !other && i < json_array_size(extents); i++) {
        other = text_of(json_array_get(extents, i), "filename");
        if (other && strcmp(other, path) == 0)
            other = NULL;
    }
    return other;
}

static int metadata_check(cli *c, const container *image)
{
    AUTO_PROGRAM_RESULT program_result ran = {0};
    CLI_TRY(tool_run(c, "check", image, &ran));
    if (ran.status == CHECK_DID_NOT_FINISH)
        return fail_unreadable(c, image, &ran);
    if (ran.status == CHECK_FOUND_CORRUPTION)
        return cli_fail(c, -EIO, "%s is truncated or damaged; \"qemu-img check\" says: %s",
                        image->name, *ran.complaint ? ran.complaint : "it has errors");
    return 0;
}

static int fail_truncated(cli *c, const char *name, json_int_t actual, json_int_t needed)
{
    return cli_fail(c, -EIO, "%s is truncated: it has %lld bytes, and needs at least %lld", name,
                    actual, needed);
}

/* The flat extents of a VMDK, of which the map does not tell which it speaks of. */
static int flat_extents_check(cli *c, const json_t *info)
{
    const json_t *extents = specific_of(info, "extents");
    for (size_t i = 0; i < json_array_size(extents); i++) {
        const json_t *extent = json_array_get(extents, i);
        const char *file = text_of(extent, "filename");
        struct stat status;
        if (file && !json_object_get(extent, "cluster-size") && stat(file, &status) == 0 &&
            S_ISREG(status.st_mode) && status.st_size < number_of(extent, "virtual-size"))
            return fail_truncated(c, file, status.st_size, number_of(extent, "virtual-size"));
    }
    return 0;
}

/* Of the image's own files. QEMU rounds their sizes up to whole sectors. */
static json_int_t longest_file_bytes(const json_t *info)
{
    const json_t *children = json_object_get(info, "children");
    json_int_t longest = 0;
    for (size_t i = 0; i < json_array_size(children); i++) {
        const json_t *file = json_object_get(json_array_get(children, i), "info");
        const char *path = text_of(file, "filename");
        struct stat status;
        bool is_plain = path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
        longest = MAX(longest, is_plain ? status.st_size : number_of(file, "virtual-size"));
    }
    return longest;
}

/* Some formats have no check, and others overlook a last cluster that is cut short. */
static int data_check(cli *c, const container *image, const json_t *info)
{
    json_auto_t *map = NULL;
    CLI_TRY(tool_ask(c, "map", image, &map));
    json_int_t needed = 0, actual = longest_file_bytes(info);
    for (size_t i = 0; i < json_array_size(map); i++) {
        const json_t *run = json_array_get(map, i);
        if (number_of(run, "depth") == 0 && json_is_true(json_object_get(run, "data")) &&
            json_object_get(run, "offset"))
            needed = MAX(needed, number_of(run, "offset") + number_of(run, "length"));
    }
    return actual < needed ? fail_truncated(c, image->name, actual, needed) : 0;
}

static int length_check(cli *c, const container *image, uint64_t (*needs)(int fd))
{
    /* A backing image need not be a file. */
    CLI_AUTO_CLOSE int fd = open(image->path, O_RDONLY | O_CLOEXEC);
    json_int_t needed = fd < 0 ? 0 : (json_int_t)MIN(needs(fd), INT64_MAX);
    json_int_t actual = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    return actual < needed ? fail_truncated(c, image->name, actual, needed) : 0;
}

/* Adds the image's description to `chain`. */
static int layer_check(cli *c, const container *image, bool follow, json_t *chain)
{
    json_t *info;
    CLI_TRY(tool_ask(c, "info", image, &info));
    if (json_array_append_new(chain, info) != 0)
        return cli_fail(c, -ENOMEM, "out of memory");
    if (json_is_true(json_object_get(info, "encrypted")))
        return cli_fail(c, -EIO, "%s is encrypted; decrypt it with \"qemu-img convert\" first",
                        image->name);
    const char *other = follow ? NULL : other_file_find(info, image->path);
    if (other)
        return cli_fail(c, -EIO, "%s takes data from %s; --follow-backing reads that too",
                        image->name, other);
    return 0;
}

static int layer_verify(cli *c, const container *image, const json_t *info)
{
    const char *format = text_of(info, "format");
    if (!json_object_get(info, "children") || !format || strcmp(format, "raw") == 0)
        return 0;
    CLI_TRY(metadata_check(c, image));
    if (strncmp(format, "qcow", strlen("qcow")) == 0)
        CLI_TRY(length_check(c, image, container_qcow_needs));
    if (strcmp(format, "bochs") == 0)
        CLI_TRY(length_check(c, image, container_bochs_needs));
    CLI_TRY(flat_extents_check(c, info));
    return data_check(c, image, info);
}

int container_check(cli *c, const container *image, bool follow)
{
    json_auto_t *chain = json_array();
    container layers[CHAIN_MAX] = {*image};
    size_t count = 0;
    /* Only "info" opens an image without its backing file, so it goes down the chain first. */
    while (layers[count].path) {
        CLI_TRY(layer_check(c, &layers[count], follow, chain));
        const json_t *info = json_array_get(chain, count++);
        const char *backing = text_of(info, "full-backing-filename");
        for (size_t i = 0; backing && i < count; i++)
            if (count == CHAIN_MAX || strcmp(layers[i].path, backing) == 0)
                return cli_fail(c, -EIO, "the backing files of %s have no end", image->name);
        layers[count] = (container){backing, backing, text_of(info, "backing-filename-format")};
    }
    while (count-- > 0)
        CLI_TRY(layer_verify(c, &layers[count], json_array_get(chain, count)));
    return 0;
}
