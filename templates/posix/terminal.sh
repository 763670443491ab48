# Starts a staged payload on this channel's terminal, where the host has no `script`.
# Set above: nonce, stage, and pty when the commands are to see the terminal.
# The keeper takes the end of its output for the end of the run.
exec 8>"$stage/out"
[ -n "$pty" ] || exec >&8 2>&1
sh "$stage/payload" channel 8>&-
# A runner that has left the terminal reports its own end.
[ $? != 75 ] || exit 0
# shellcheck disable=SC3067 # Every sh has -O.
[ ! -O "$stage" ] || rm -rf "$stage"
printf '\036%s ended\n' "$nonce"
while read -r _; do :; done
