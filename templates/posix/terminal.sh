# Starts a staged payload on this channel's terminal.
# Set above: nonce, stage, and pty when the commands are to see the terminal.
exec <"$stage/in"
[ -n "$pty" ] || exec >"$stage/out" 2>&1
sh "$stage/payload"
# shellcheck disable=SC3067 # Every sh has -O.
[ ! -O "$stage" ] || rm -rf "$stage"
printf '\036%s ended\n' "$nonce"
