# shellcheck shell=bash
# Completion for waybill(1). Commands and options come from its own help.

_waybill() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local config=${WAYBILL_CONFIG:-/etc/waybill/waybill.conf} command='' arguments=0 choices='' i

    for ((i = 1; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        -c | --config) config=${COMP_WORDS[++i]} ;;
        -*) ;;
        *) if [ -z "$command" ]; then command=${COMP_WORDS[i]}; else arguments=$((arguments + 1)); fi ;;
        esac
    done

    case $previous,$word,$command,$arguments in
    -c,* | --config,*) compopt -o default 2>/dev/null ;;
    --kind,*) choices='transfer sql compare' ;;
    *,-*,*,*) choices="--config --help $("$1" --help | awk -v wanted="$command" \
        '/^  [a-z]/ { current = $1 } /^      --/ && current == wanted { print $1 }')" ;;
    *,,0) choices=$("$1" --help | awk '/^  [a-z]/ { print $1 }') ;;
    *,plan,* | *,submit,*) compopt -o default 2>/dev/null ;;
    *,resolve,1) choices='committed incomplete' ;;
    *,check,0) choices=$(sed -n 's/^ *\[connection  *\([[:alnum:]_.-]*\) *\].*/\1/p' "$config" 2>/dev/null) ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -F _waybill waybill
