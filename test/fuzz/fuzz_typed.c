/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each input is taken as typed text: a size, a duration, a tag and an id. */
#include "catalog/name.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    SB_AUTO_FREE char *text = strndup((const char *)data, length);
    sbckpt_error error;
    uint64_t value;
    sb_id id;
    if (sbckpt_size_parse(text, &value, &error) == 0)
        assert(value <= INT64_MAX);
    if (sbckpt_duration_parse(text, &value, &error) == 0)
        assert(value == 0 || text[strspn(text, "0123456789. \t\r\n")]);
    if (sb_new_tag_check(text, &error) == 0)
        fuzz_must(sbckpt_tag_name_check(text, &error), &error);
    if (sb_id_parse(text, &id, &error) == 0)
        assert(!(id.number && *id.tag));
    sb_typed_id typed;
    if (sb_typed_id_parse(text, &typed, &error) == 0)
        assert(*typed.base.series && typed.generations <= SB_GENERATIONS_MAX);
    return 0;
}

void fuzz_make_seeds(void)
{
    static const char *const seeds[] = {"1.5GiB",
                                        "1h30m",
                                        "1M",
                                        "Latest-1",
                                        "7.",
                                        "a@b\r",
                                        "a@42",
                                        "a@-5m~2",
                                        "a@2026-12-31T10:15:02.5+01:00",
                                        "a@2026-12-31 10:15"};
    for (size_t i = 0; i < SB_COUNT(seeds); i++)
        fuzz_seed((sb_bytes){(const uint8_t *)seeds[i], strlen(seeds[i])});
}
