# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Completion for cpsim: commands and options from its --help, and series from cpstore.

_cpsim() {
    local words=
    if ((COMP_CWORD == 1)); then
        words=$("$1" --help | grep -oP '^    \K[a-z]+')
    elif [[ $2 == --* ]]; then
        words=$("$1" "${COMP_WORDS[1]}" --help | grep -oP '^  (-h, )?\K--[a-z-]+')
    elif ((COMP_CWORD == 2)); then
        words=$(cpstore --complete "cpstore stats " "")
    fi 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}
complete -o default -F _cpsim cpsim
