# The functions that the keeper, the runner and a later session all use.
newline='
'

# Writes its argument without putting it on a command line.
if [ -n "${KSH_VERSION-}" ]; then
  emit() { print -rn -- "$1"; }
else
  emit() { printf %s "$1"; }
fi

# A step may leave the pipe non-blocking, and full.
say() {
  tries=0
  until printf '\036%s %s\n' "$nonce" "$*" 2>/dev/null || [ $((tries += 1)) -gt 60 ]; do sleep 1; done
}

# Sends the keeper a line on descriptor 7. dd writes there too, and may be in the middle of a line.
tell() { emit "$newline$*$newline" >&7; }

# Hands the follower's messages to the keeper until stdin ends.
listen() {
  while IFS= read -r message; do tell "$message" || return; done
  tell "detach $1"
}

# A zombie takes signals too.
is_alive() {
  kill -0 "$1" 2>/dev/null || return
  read -r process_state 2>/dev/null <"/proc/$1/stat" || return 0
  [ "${process_state#*") Z "}" = "$process_state" ]
}

# has_keeper SPOOL: a process id means something only on the system that gave it.
has_keeper() {
  read -r keeper keepers_boot 2>/dev/null <"$1/keeper" && [ "$keepers_boot" = "$boot" ] && is_alive "$keeper"
}
