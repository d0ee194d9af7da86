# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Completion for cpstore, which works the words out itself, or fails to ask for file names.

_cpstore() {
    local words
    if words=$("$1" --complete "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null); then
        mapfile -t COMPREPLY < <(printf %s "$words")
        if [[ $words == *@ ]]; then compopt -o nospace; fi
    else
        compopt -o default
    fi
}
complete -F _cpstore cpstore
