/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The command line. Options may stand anywhere before "--". Unlike getopt_long(),
 * this takes no abbreviations, which a new option could make ambiguous.
 */
#include "cli.h"

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0';
}

static const cli_option *option_find(const cli_option *table, const char *word)
{
    if (strcmp(word, "-h") == 0)
        word = "--help";
    if (word[1] != '-')
        return NULL;
    size_t length = strcspn(word + 2, "=");
    for (const cli_option *option = table; option && option->name; option++)
        if (strlen(option->name) == length && strncmp(option->name, word + 2, length) == 0)
            return option;
    return NULL;
}

const cli_option *cli_option_find(const cli *c, const char *word)
{
    if (!is_option(word))
        return NULL;
    const cli_option *option = option_find(cli_global_options, word);
    return option || !c->command ? option : option_find(c->command->options, word);
}

static bool takes_next_word(const char *word)
{
    const cli_option *option = option_find(cli_global_options, word);
    for (size_t i = 0; !option && cli_commands[i]; i++)
        option = option_find(cli_commands[i]->options, word);
    return option && option->value && !strchr(word, '=');
}

static int fail_unknown(cli *c, const char *what, const char *word, const char *dashes,
                        const cli_guess *guess)
{
    if (*guess->best)
        return cli_fail(c, -EINVAL, "there is no %s \"%s\"; did you mean \"%s%s\"?", what, word,
                        dashes, guess->best);
    return cli_fail_usage(c, "there is no %s \"%s\"", what, word);
}

static int command_choose(cli *c, const char *name)
{
    cli_guess guess = {.typed = name};
    for (size_t i = 0; cli_commands[i]; i++) {
        if (strcmp(cli_commands[i]->name, name) == 0) {
            c->command = cli_commands[i];
            return 0;
        }
        cli_guess_offer(&guess, cli_commands[i]->name);
    }
    return fail_unknown(c, "command", name, "", &guess);
}

static void option_store(cli *c, const char *name, const char *value)
{
    size_t i = 0;
    while (c->given[i].name && strcmp(c->given[i].name, name) != 0)
        i++;
    c->given[i].name = name;
    c->given[i].value = value;
}

/* Takes the command's name out of the words. "help [COMMAND]" is "[COMMAND] --help". */
static int command_take(cli *c, char **words)
{
    for (size_t i = 0; words[i] && strcmp(words[i], "--") != 0 && !c->command;) {
        if (is_option(words[i])) {
            i += takes_next_word(words[i]) && words[i + 1] ? 2 : 1;
            continue;
        }
        if (strcmp(words[i], "help") == 0)
            option_store(c, "help", "");
        else
            CLI_TRY(command_choose(c, words[i]));
        for (size_t j = i; words[j]; j++)
            words[j] = words[j + 1];
    }
    return 0;
}

static int fail_option(cli *c, const char *word)
{
    char typed[64];
    snprintf(typed, sizeof(typed), "%s", word + strspn(word, "-"));
    *strchrnul(typed, '=') = '\0';
    cli_guess guess = {.typed = typed};
    const cli_option *tables[] = {cli_global_options, c->command ? c->command->options : NULL};
    for (size_t i = 0; i < CLI_COUNT(tables); i++)
        for (const cli_option *option = tables[i]; option && option->name; option++)
            cli_guess_offer(&guess, option->name);
    if (!*guess.best && c->command && c->command->passes_rest)
        return cli_fail_usage(c, "there is no option \"%s\"; %s arguments go after \"--\"", word,
                              strstr(c->command->arguments, "QEMU") ? "QEMU's"
                                                                    : "the command and its");
    return fail_unknown(c, "option", word, "--", &guess);
}

/* Moves `*at` to the option's last word. */
static int option_take(cli *c, char ***at)
{
    const char *word = **at, *equals = strchr(word, '=');
    const cli_option *option = cli_option_find(c, word);
    if (!option)
        return fail_option(c, word);
    if (!option->value && equals)
        return cli_fail_usage(c, "--%s takes no value", option->name);
    const char *value = !option->value ? "" : equals ? equals + 1 : *++*at;
    /* An empty value is most likely a variable that a script did not set. */
    if (option->value && (!value || !*value))
        return cli_fail_usage(c, "--%s needs a value: %s", option->name, option->value);
    if (option->only_once && cli_flag(c, option->name))
        return cli_fail_usage(c, "--%s is given twice, and takes one value", option->name);
    option_store(c, option->name, value);
    return 0;
}

bool cli_argument_name(const cli_command *command, size_t index, char name[CLI_NAME_BYTES])
{
    const char *rest = command->arguments ? command->arguments : "";
    *name = '\0';
    /* "SERIES..." stands for all that follow. */
    for (size_t i = 0; i <= index && !strstr(name, "..."); i++) {
        size_t length = strcspn(rest, " ");
        snprintf(name, CLI_NAME_BYTES, "%.*s", (int)length, rest);
        if (length == 0 || strstr(name, "--"))
            return false;
        rest += length + (rest[length] == ' ');
    }
    return command->arguments_max == 0 || index < command->arguments_max;
}

static bool lacks_argument(const cli *c)
{
    char name[CLI_NAME_BYTES];
    if (c->command->arguments_min > 0)
        return c->argument_count < c->command->arguments_min;
    return cli_argument_name(c->command, c->argument_count, name) && *name != '[' &&
           (c->argument_count == 0 || !strstr(name, "..."));
}

static int arguments_check(cli *c)
{
    const cli_command *command = c->command;
    if (!command)
        return cli_fail_usage(c, "a command is needed");
    if (lacks_argument(c))
        return cli_fail_usage(c, "%s needs %s", command->name, command->arguments);
    char name[CLI_NAME_BYTES];
    for (size_t i = 0; i < c->argument_count; i++)
        if (!cli_argument_name(command, i, name))
            return cli_fail_usage(c, "\"%s\" is an argument too many for %s", c->arguments[i],
                                  command->name);
    return 0;
}

/* After "--", words first make up the arguments that are missing. No id starts with a dash. */
static bool is_rest(const cli *c, const char *word)
{
    return c->command && c->command->passes_rest &&
           (c->rest_count > 0 || !lacks_argument(c) || (c->argument_count == 0 && is_option(word)));
}

int cli_parse(cli *c, int argc, char **argv)
{
    /* A copy of the words, of which the arguments are then moved to the front. */
    char **words = c->arguments = calloc((size_t)argc + 1, sizeof(*words));
    if (!words)
        return cli_fail_errno(c, "cannot start");
    for (int i = 1; i < argc; i++)
        words[i - 1] = argv[i];
    c->rest = argv + argc;
    CLI_TRY(command_take(c, words));

    bool options_ended = false;
    for (char **at = words; *at; at++) {
        if (options_ended && is_rest(c, *at))
            c->rest_count++;
        else if (options_ended || !is_option(*at))
            c->arguments[c->argument_count++] = *at;
        else if (strcmp(*at, "--") == 0)
            options_ended = true;
        else
            CLI_TRY(option_take(c, &at));
    }
    c->arguments[c->argument_count] = NULL;
    c->rest -= c->rest_count;
    return cli_flag(c, "help") || cli_flag(c, "version") ? 0 : arguments_check(c);
}
