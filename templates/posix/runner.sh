# Reports on the steps, and cleans up after them.
# Set above: what elevation.sh sets, and the functions of stopping.sh and commands.sh.
step_umask=$(umask)
has_relay=
pending=
outer=
temporary_files=
last_line=
unstarted=
variables=:
directory=
user_folder=
background=
# The journals to undo if the step fails.
undo=
# Where an inline script notes its line. Other users cannot guess the name.
note=$stage/note-$tag

remove_temporary_files() {
  [ -z "$temporary_files" ] || eval "rm -f $temporary_files" || say leftover "$temporary_files"
  temporary_files=
}

# A step may clear the temp folder, and anyone may then take the staging folder's name.
# shellcheck disable=SC3067 # Every sh has -O.
is_stage_ours() { [ -e "$note" ] || [ -O "$stage" ]; }

# Whether another process writes to the terminal on descriptor 5. Our parent may be sudo.
# shellcheck disable=SC3013 # Every sh has -ef.
is_terminal_in_use() {
  for output in /proc/[0-9]*/fd/[12]; do
    [ "${output%/fd/*}" != "/proc/$PPID" ] && [ "$output" -ef "/proc/$$/fd/5" ] && return
  done
  return 1
}

# Where sudo or script carries the output, our exit would cut off its end, and kill the daemons
# that write to the terminal.
linger() {
  if [ -n "$pty" ]; then exec 5>&1; fi
  exec >/dev/null 2>&1 3<&- 7>&-
  trap 'exit 1' HUP INT TERM
  while read -r _; do :; done <&6
  [ "$terminal" = script ] && [ -n "$pty" ] || return 0
  while is_terminal_in_use; do sleep 3 & wait $!; done
}

clean_up() {
  trap '' HUP INT TERM PIPE
  [ -z "$pending$user_folder" ] || rm -rf ${pending:+"$pending"} ${outer:+"$outer"} ${user_folder:+"$user_folder"}
  remove_temporary_files
  kill "$watcher" ${background:+"$background"} 2>/dev/null
  wait "$watcher" 2>/dev/null
  ! is_stage_ours || rm -rf "$stage" || say leftover "$stage"
  tell ended
  say ended
  [ -z "$pty$has_relay" ] || linger
}

umask 077
: >"$stage/group"
echo 0 >"$note"
exec 3<"$0" 6<&0 </dev/null 7<>"$spool/control"
# A download's content must pass neither a terminal nor sudo's log.
[ -z "$is_download" ] || exec >"$stage/out" 2>&1
# Where sudo logs output, it closes its pipe when we exit, which would kill a daemon at its next write.
# shellcheck disable=SC3013 # Every sh has -ef.
if [ -z "$pty" ] && [ -n "$login_owner" ] && [ ! /dev/fd/1 -ef "$stage/out" ] && mkfifo "$stage/relay"; then
  has_relay=yes
  (
    trap '' HUP PIPE
    exec 2>/dev/null 3<&- 6<&- 7>&-
    cat && printf '\036%s drained\n' "$nonce"
    exec cat >/dev/null
  ) <"$stage/relay" &
  exec >"$stage/relay" 2>&1
fi
(exec <&6 2>/dev/null 3<&- 5<"$stage/group" 7>&- && watch) &
watcher=$!
trap clean_up EXIT
trap 'exit 1' HUP INT TERM PIPE
# The payload is already open, so delete it now: a crash then leaves no secret on disk.
rm -f "$0"
say running

# begin STEP: a run that nobody follows starts no further step.
begin() {
  [ ! -e "$spool/abandoned" ] || { say unfollowed && exit 0; }
  step=$1
  say begin "$step"
}

# After `held`, a follower knows that no later step has begun, even if the host reboots.
hold() {
  [ -n "$is_held" ] || say held
  is_held=yes
}

begin_wait() {
  tell waiting
  is_held=''
}

# A wait that passes at once is not held, and so costs no round trip.
hold_soon() {
  (sleep 1 >/dev/null 2>&1 && trap '' TERM && say held) &
  timer=$!
}

# A channel's terminal may be lost while sudo starts us. The follower then sends the plan again.
hold_at_start() {
  case $terminal in channel | detached) is_held=yes ;; *) is_held='' ;; esac
  end_wait "$1"
}

# end_wait NEXT_STEP
end_wait() {
  rounds=0
  until [ -z "$is_held" ] || [ -e "$spool/go-$1" ]; do
    sleep 0.05
    [ $(((rounds += 1) % 200)) != 0 ] || say before "$1"
  done
  tell working
}

stop_timer() {
  kill "$timer" 2>/dev/null
  ! wait "$timer" 2>/dev/null || is_held=yes
}

# finish STATUS PASSING...: reports the step, and goes on only after a passing status.
finish() {
  status=$1
  shift
  if [ -n "$unstarted" ] && [ "$status" != 0 ]; then
    [ "$status" != 127 ] || fail_because "The command could not be started: there is no $program on the host."
    fail_because "The command could not be started. The disk may be full, or the shell may refuse a variable."
  fi
  line='' flags=''
  if [ "$status" != 0 ] && [ -n "$last_line" ]; then
    read -r line flags <"$note"
    # An accepted code does not excuse the commands that it kept from running.
    [ "${line:-0}" -ge "$last_line" ] || { flags="$flags early" && set --; }
  fi
  [ -z "$last_line" ] || echo 0 1<>"$note"
  last_line=
  remove_temporary_files
  [ "$status" = 0 ] || [ -z "$undo" ] || go_back
  say exit "$status" "$line" "$flags" "in=$step"
  for passing; do [ "$status" != "$passing" ] || return 0; done
  exit 0
}

# A failure of ours, which no exit policy may accept.
fail() {
  [ $# = 0 ] || echo "$1"
  fail_because ''
}

# Once a command is launched, errors leave the output out, so the cause goes in the marker.
fail_because() {
  [ -z "$undo" ] || go_back
  say fail "$1"
  exit 0
}

# take SIZE: copies the payload's next bytes to stdout, in spells that a signal can end.
take() {
  left=$1
  while [ "$left" -gt 0 ]; do
    block=$((left < 1048576 ? left : 1048576))
    count=$((left / block < 64 ? left / block : 64))
    { said=$(dd bs="$block" count="$count" <&3 2>&1 >&4); } 4>&1 || { echo "$said" >&2 && return 1; }
    left=$((left - block * count))
  done
}

text() { emit "$2" >"$1" || fail; }
blob() { take "$2" >"$1" || fail; }
