# The end of the launcher: starts the keeper, and then the runner.
# Set above: what launcher.sh sets, and plan, terminal and pty.

# Whether another run of this plan is at work with nobody to follow it.
# shellcheck disable=SC3067 # Every sh has -O.
has_earlier_run() {
  for parent in "${stage%/*}" "${TMPDIR:-/tmp}" /var/tmp; do
    for mark in "$parent"/tfboot-*.spool/"unfollowed-$plan"; do
      [ "${mark%/*}" != "$spool" ] && [ -O "${mark%/*}" ] && [ -e "$mark" ] && has_keeper "${mark%/*}" && return
    done
  done
  return 1
}

is_stopped() { [ -e "$spool/stopped" ]; }

await_earlier_run() {
  has_earlier_run || return 0
  seconds=0
  while ! is_stopped && has_earlier_run; do
    # It is repeated, since a long silence before the first step counts as a hang.
    [ $((seconds % 30)) != 0 ] || say queued
    sleep 1
    seconds=$((seconds + 1))
  done
}

# try_script ARGUMENT...: fails if the payload was not started.
try_script() {
  # script would pass the end of its stdin on to the terminal, so it gets one that never ends.
  env TFBOOT_PAYLOAD="$stage/payload" TFBOOT_SHELL="${SHELL-}" SHELL=/bin/sh TERM=xterm \
    script -q "$@" <>"$stage/keyboard" 2>/dev/null 7>&-
  [ ! -e "$stage/payload" ] || [ -e "$stage/on-terminal" ]
}

run_on_terminal() {
  # shellcheck disable=SC2016 # The inner shell expands this.
  command='exec sh "$TFBOOT_PAYLOAD" script'
  if command -v script >/dev/null && mkfifo -m 600 "$stage/keyboard"; then
    # The second form is that of macOS and FreeBSD.
    try_script -c "$command" /dev/null || try_script /dev/null /bin/sh -c "$command" && return
  fi
  # A second channel brings the terminal. Once it has the output open, its end is the run's.
  say staged
  until [ -e "$stage/on-terminal" ] || [ ! -e "$stage/payload" ] || is_stopped; do sleep 0.1; done
  is_stopped || is_handed_over=yes
}

start_run() {
  spool=$stage.spool is_handed_over=''
  # From here on, a later session cannot end this one, and waits for the keeper's record.
  trap '' USR1
  # Opening a pipe for both directions never blocks, and lets its single ends be opened.
  exec 8<>"$spool/control" 7>"$spool/control" 6<&0
  (exec <&6 >/dev/null 2>&1 && close_pipes && listen first) &
  listener=$!
  exec 6<>"$stage/in" <"$stage/in" 4<>"$stage/out" 2>"$stage/out" 4<"$stage/out"
  exec 5<>"$stage/live" 9<"$stage/live" 5>"$stage/live"
  (keep) &
  keeper=$!
  trap : USR1 HUP INT TERM
  echo "$keeper $boot" >"$spool/keeper" || { kill "$keeper" && give_up "Cannot write to $spool."; }
  exec >&2
  close_pipes
  tell "keeper $keeper"
  link_agent

  # Until the runner says otherwise, an abandoned run is stopped, such as at sudo's prompt.
  tell waiting
  await_earlier_run
  if is_stopped; then
    :
  elif [ -n "$terminal" ]; then
    run_on_terminal
  else
    # It stays in the foreground, where it does not inherit an ignored SIGINT.
    sh "$stage/payload" 7>&-
  fi
  if [ -z "$is_handed_over" ]; then
    # shellcheck disable=SC3067 # Every sh has -O.
    [ ! -O "$stage" ] || rm -rf "$stage"
    tell ended
    say ended
  fi
  # Some servers drop unsent output when this shell exits.
  exec >/dev/null 2>&1
  trap - HUP INT TERM
  until wait; do :; done
}

# A forwarded agent's socket ends with its session, so steps reach it through a link. A socket's
# path may have about 100 bytes.
link_agent() {
  [ -z "${SSH_AUTH_SOCK-}" ] || [ "${#spool}" -gt 90 ] || ! ln -s "$SSH_AUTH_SOCK" "$spool/agent" ||
    SSH_AUTH_SOCK=$spool/agent
}
