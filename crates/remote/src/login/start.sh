# shellcheck shell=sh
# Read by the target's shell from its standard input. It finds a private folder in which programs
# can run, takes the agent unless that is there already, and starts it. The braces make the shell
# read all of this first, and `exit` keeps it from reading anything more as commands.
{
    ws_say() { printf '\nwarpstep-login %s\n' "$*"; }
    ws_is_whole() { [ -f "$1" ] && [ "$(($(wc -c <"$1")))" = "$ws_size" ]; }
    ws_prepare() (
        umask 077
        mkdir -p "$1" 2>/dev/null || { echo "it can't be made"; exit; }
        # shellcheck disable=SC3067 # dash, bash and busybox all have -O.
        if [ -L "$1" ] || [ ! -O "$1" ]; then echo "it is a link, or another user's"; exit; fi
        { chmod 700 "$1" && mkdir -p "$1/agents" && [ -w "$1" ]; } 2>/dev/null || echo "it is read-only"
    )
    ws_receive() (
        ws_part=$1.$$
        echo 'exit 0' 2>/dev/null >"$ws_part" || { rm -f "$ws_part"; return 1; }
        { chmod 700 "$ws_part" && "$ws_part"; } 2>/dev/null || { rm -f "$ws_part"; return 2; }
        ws_say send
        while sleep 3 >/dev/null 2>&1; do ws_say waiting; done </dev/null &
        # All of it must be read, even if it can't be written.
        head -c "$ws_size" | { cat >"$ws_part" || cat >/dev/null; } 2>/dev/null
        kill $! && wait $! 2>/dev/null
        ws_is_whole "$ws_part" && mv -f "$ws_part" "$1" && return
        rm -f "$ws_part"
        return 1
    )

    ws_say machine "$(uname -s)" "$(uname -m)"
    read -r ws_name ws_size || exit
    ws_user=warpstep-$(id -u)
    for ws_cache in "${XDG_CACHE_HOME:-$HOME/.cache}/warpstep" "${TMPDIR:-/tmp}/$ws_user" \
        "/var/tmp/$ws_user" "/dev/shm/$ws_user"; do
        ws_agent=$ws_cache/agents/$ws_name
        ws_fault=$(ws_prepare "$ws_cache")
        if [ -z "$ws_fault" ] && ! { [ -x "$ws_agent" ] && ws_is_whole "$ws_agent"; }; then
            ws_receive "$ws_agent"
            case $? in
                1) ws_fault="its disk is full" ;;
                2) ws_fault="programs can't run there (noexec)" ;;
            esac
        fi
        if [ -z "$ws_fault" ]; then
            "$ws_agent" --as-agent "$ws_cache"
            ws_say ended $?
            exit
        fi
        ws_say unfit "$ws_cache: $ws_fault"
    done
    ws_say nowhere
    exit
}
