/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The rules for names. Each refusal says what is wrong, since users type these names. */
#include "catalog/name.h"

#include "util/date.h"
#include "util/thread.h"

#define DIGITS "0123456789"
#define FIRST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

/* What a file or the clipboard adds to a name, and a message that quotes it would not show. */
static int blanks_check(const char *text, sbckpt_error *error)
{
    static const struct {
        const char *bytes, *name;
    } blanks[] = {
        {"\r", "a carriage return, as lines that were saved on Windows do"},
        {"\n", "a line break"},
        {"\t", "a tab"},
        {" ", "a space"},
        {"\xc2\xa0", "a no-break space"},
        {"\xe2\x80\x8b", "a zero-width space"},
        {"\xef\xbb\xbf", "a byte order mark"},
    };
    for (size_t i = 0; i < SB_COUNT(blanks); i++)
        if (strstr(text, blanks[i].bytes))
            return sb_fail(error, -EINVAL, "\"%.300s\" cannot name anything: it has %s", text,
                           blanks[i].name);
    return 0;
}

static int name_check(const char *what, const char *name, sbckpt_error *error)
{
    SB_TRY(blanks_check(name, error));
    size_t length = strlen(name);
    if (length > SBCKPT_NAME_MAX)
        return sb_fail(error, -EINVAL, "the name of a %s has at most %d characters", what,
                       SBCKPT_NAME_MAX);
    if (strspn(name, FIRST_CHARACTERS) == 0 || strspn(name, FIRST_CHARACTERS ".+-") < length)
        return sb_fail(error, -EINVAL,
                       "\"%s\" cannot name a %s: start with a letter, a digit or _, and go on with "
                       "those and . + -",
                       name, what);
    return 0;
}

static bool is_number(const char *text)
{
    return *text && text[strspn(text, DIGITS)] == '\0';
}

int sbckpt_series_name_check(const char *name, sbckpt_error *error)
{
    return name_check("series", name, error);
}

int sbckpt_tag_name_check(const char *name, sbckpt_error *error)
{
    if (is_number(name) || strcmp(name, "latest") == 0)
        return sb_fail(error, -EINVAL,
                       "\"%s\" cannot be a tag: a tag is neither a number nor latest", name);
    return name_check("tag", name, error);
}

int sb_new_tag_check(const char *name, sbckpt_error *error)
{
    SB_TRY(sbckpt_tag_name_check(name, error));
    bool is_like_latest = strncasecmp(name, "latest", strlen("latest")) == 0;
    const char *rest = is_like_latest ? name + strlen("latest") : name;
    if (is_like_latest && (!*rest || (strchr(".+-", *rest) && (!rest[1] || is_number(rest + 1)))))
        return sb_fail(error, -EINVAL,
                       "\"%s\" is no tag, and only looks like an id: the newest snapshot is "
                       "SERIES@latest, and its parent SERIES@latest~1",
                       name);
    size_t digits = strspn(name, DIGITS);
    if (digits > 0 && !name[digits + strspn(name + digits, ".+-")])
        return sb_fail(error, -EINVAL,
                       "\"%s\" is no tag, and only looks like an id: that snapshot is SERIES@%.*s",
                       name, (int)digits, name);
    return 0;
}

int sb_id_parse(const char *text, sb_id *id, sbckpt_error *error)
{
    *id = (sb_id){0};
    SB_TRY(blanks_check(text, error));
    const char *at = strchr(text, '@');
    if (!at || at == text || !at[1])
        return sb_fail(error, -EINVAL,
                       "\"%s\" is not a snapshot id: write SERIES@N, SERIES@latest or SERIES@TAG",
                       text);

    SB_AUTO_FREE char *series = strndup(text, (size_t)(at - text));
    if (!series)
        return sb_fail_memory(error);
    SB_TRY(sbckpt_series_name_check(series, error));
    snprintf(id->series, sizeof(id->series), "%s", series);

    const char *version = at + 1;
    if (is_number(version)) {
        id->number = strtoull(version, NULL, 10);
        if (id->number == 0 || id->number > INT64_MAX)
            return sb_fail(error, -EINVAL,
                           "\"%s\" is not a snapshot id: numbers go from 1 to 2^63 - 1", text);
    } else if (strcmp(version, "latest") != 0) {
        SB_TRY(sbckpt_tag_name_check(version, error));
        snprintf(id->tag, sizeof(id->tag), "%s", version);
    }
    return 0;
}

/* As in git, a bare ~ is ~1, and several add up. */
static int generations_parse(const char *text, uint64_t *generations, sbckpt_error *error)
{
    const char *rest = strchrnul(text, '~');
    for (size_t digits; *rest == '~'; rest += 1 + digits) {
        digits = strspn(rest + 1, DIGITS);
        *generations += digits ? sb_min(strtoull(rest + 1, NULL, 10), UINT32_MAX) : 1;
    }
    SB_TRY(blanks_check(*rest ? text : "", error));
    if (*rest || *generations > SB_GENERATIONS_MAX)
        return sb_fail(error, -EINVAL,
                       "\"%.300s\" is not a snapshot id: after ~ comes a number, up to %d", text,
                       SB_GENERATIONS_MAX);
    return 0;
}

static int time_parse(const char *text, int64_t *time_ns, sbckpt_error *error)
{
    SB_TRY(blanks_check(strrchr(text, ' ') ? strrchr(text, ' ') + 1 : text, error));
    if (*text != '-')
        return sb_date_parse(text, time_ns, error);
    uint64_t age_ns, now_ns = (uint64_t)sb_wall_ns();
    SB_TRY(sbckpt_duration_parse(text + 1, &age_ns, error));
    *time_ns = (int64_t)(now_ns - sb_min(age_ns, now_ns));
    return 0;
}

/* No tag starts with a dash, or has a colon. */
int sb_typed_id_parse(const char *text, sb_typed_id *id, sbckpt_error *error)
{
    *id = (sb_typed_id){0};
    SB_TRY(generations_parse(text, &id->generations, error));
    SB_AUTO_FREE char *base = strndup(text, strcspn(text, "~"));
    if (!base)
        return sb_fail_memory(error);
    char *at = strchr(base, '@');
    id->is_by_time = at && (at[1] == '-' || strchr(at, ':'));
    if (!id->is_by_time && !(at && !at[1] && strchr(text, '~')))
        return sb_id_parse(at ? base : text, &id->base, error);

    *at = '\0';
    SB_TRY(sbckpt_series_name_check(base, error));
    stpcpy(id->base.series, base);
    return id->is_by_time ? time_parse(at + 1, &id->time_ns, error) : 0;
}

void sb_id_format(char text[SBCKPT_ID_BYTES], const char *series, uint64_t number)
{
    snprintf(text, SBCKPT_ID_BYTES, "%s@%" PRIu64, series, number);
}

int sb_volume_name_check(const char *name, sbckpt_error *error)
{
    size_t length = name ? strlen(name) : 0;
    bool valid = length > 0 && length <= SBCKPT_VOLUME_NAME_MAX && name[length - 1] != '/';
    for (size_t i = 0; valid && i < length; i++)
        valid = name[i] >= ' ' && name[i] <= '~';
    if (valid)
        return 0;
    return sb_fail(error, -EINVAL,
                   "\"%.40s\" cannot name a volume: use up to %d printable ASCII characters",
                   name ? name : "", SBCKPT_VOLUME_NAME_MAX);
}
