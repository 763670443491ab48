# The head of the payload: becomes root, runs steps, and stops them when its stdin ends.
# Set above: nonce, id, tag, pty, is_download, the function elevate, and the functions of shared.sh.
stage=${0%/*}
# This folder is removed at the end, so it must be the one that the launcher made.
case $stage in */"tfboot-$id") ;; *) exit 1 ;; esac
spool=$stage.spool
# As in the launcher: a terminal's channel and sudo may each bring it back.
unset TMOUT

# The keeper may have closed this pipe already, and opening only one end would then block.
read_from_keeper() { exec 9<>"$stage/in" <"$stage/in" 9>&-; }

# sudo-rs 0.2.8 starts us in the background of its terminal, and with SIGTTIN ignored. A shell then
# waits for the foreground for ever.
is_deaf_to_terminal() {
  [ -n "$pty" ] && [ -r /proc/self/status ] || return
  while read -r name mask; do [ "$name" != SigIgn: ] || break; done </proc/$$/status
  [ $((0x${mask#"${mask%??????}"} & 0x100000)) != 0 ]
}

wants_job_control=$pty
# terminal is script or channel, by what has brought the terminal, or detached once it is left.
if [ "${1-}" = elevated ]; then
  terminal=$2
  [ -z "$3" ] || export SSH_AUTH_SOCK="$3"
  login_owner=${SUDO_UID:+$SUDO_UID:$SUDO_GID}
  if is_deaf_to_terminal; then
    wants_job_control=''
    # shellcheck disable=SC2016 # The inner shell expands this.
    [ "$terminal" != script ] || exec env TFBOOT_PAYLOAD="$0" TFBOOT_SHELL="${SHELL-}" SHELL=/bin/sh \
      script -q -c 'exec sh "$TFBOOT_PAYLOAD" script '"$login_owner" /dev/null <>"$stage/keyboard" >"$stage/out"
  fi
else
  terminal=${1-} login_owner=${2-}
  if [ "$terminal" = script ]; then
    stty -echo cols 200 rows 50
    export SHELL="${TFBOOT_SHELL:-/bin/sh}"
    unset TFBOOT_PAYLOAD TFBOOT_SHELL
    [ -n "$pty" ] || exec >"$stage/out" 2>&1
  fi
  [ -z "$terminal" ] || { true >"$stage/on-terminal" && read_from_keeper; }
  elevate sh "$0" elevated "$terminal" "${SSH_AUTH_SOCK-}"
fi
setsid=
! command -v setsid >/dev/null || setsid=setsid
if [ "$terminal$pty" = channel ] && [ -n "$setsid" ]; then
  # Only sudo wanted this terminal, which ends with the connection. The second setsid forks, and
  # unlike & it leaves SIGINT alone.
  read_from_keeper
  setsid setsid sh "$0" elevated detached "${SSH_AUTH_SOCK-}" >"$stage/out" 2>&1 && exit 75
  exit 1
fi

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

# Prints the id, parent and group of every process.
processes() {
  if [ -r /proc/self/stat ]; then
    cat /proc/[0-9]*/stat | LC_ALL=C sed -n 's/^\([0-9]*\) (.*) . \([0-9]* [0-9]*\) [^)]*$/\1 \2/p'
  else
    ps -A -o pid= -o ppid= -o pgid=
  fi
}

# Chef, Puppet and sudo start commands in groups of their own. This adds those to groups.
find_groups() {
  groups=$(processes | awk -v known=" $groups " '
    { parent[$1] = $2; group[$1] = $3 }
    END {
      for (id in parent) {
        ancestor = id
        for (depth = 0; depth < 100 && ancestor in parent; depth++) {
          if (index(known, " " group[ancestor] " ") && group[id] > 1 && !index(known, " " group[id] " "))
            known = known group[id] " "
          ancestor = parent[ancestor]
        }
      }
      print known
    }' || echo "$groups")
}

signal_groups() { for group in $groups; do kill "-$1" "-$group"; done; }

any_group_lives() {
  for group in $groups; do
    case $(LC_ALL=C && kill -0 "-$group" 2>&1) in *[Nn]"o such process"*) ;; *) return 0 ;; esac
  done
  return 1
}

# await_groups COUNT PAUSE: succeeds as soon as every group has ended.
await_groups() {
  rounds=$1
  while [ $((rounds -= 1)) -ge 0 ]; do
    sleep "$2"
    any_group_lives || return 0
  done
  return 1
}

# The step may have called sudo itself, and only root can stop root.
signal_groups_as_root() {
  [ "$(id -u)" = 0 ] || sudo -n sh -c 'for group in $2; do kill "-$1" "-$group"; done' sh "$1" "$groups"
}

# The keeper closes stdin to stop the step. Full output must not block this, hence the &.
watch() {
  trap '' HUP PIPE
  while read -r message; do if [ "$message" = ping ]; then say pong & fi; done
  trap '' TERM
  true >"$stage/stop"
  say stopping &
  exec >/dev/null
  # Descriptor 5 still leads to the file if the step has cleared the temp folder.
  if [ -e "$stage/group" ]; then read -r groups <"$stage/group"; else read -r groups <&5; fi
  kill -TERM $$
  [ -n "$groups" ] || return 0
  find_groups
  signal_groups TERM
  await_groups 10 0.1 && return
  signal_groups_as_root TERM
  await_groups 45 0.2 && return
  # What is deaf to SIGTERM may still be starting commands.
  signal_groups STOP
  find_groups
  signal_groups_as_root KILL
  signal_groups KILL
}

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

# launch OUTPUT PROGRAM COMMAND...: runs the command, which needs PROGRAM, in a process group of its
# own and with the step's variables. OUTPUT is shown, hidden or value. The command stays in the
# foreground, where it does not inherit an ignored SIGINT. The group's file is written last, and so
# proves that the exit code is the command's own.
launch() {
  output=$1 program=$2
  shift
  [ -z "$directory" ] || (cd "$directory") 2>/dev/null ||
    fail_because "The working_directory does not exist on the host, or cannot be entered."
  # shellcheck disable=SC2016 # The inner shell expands these.
  set -- /bin/sh -c 'command -v "$1" >/dev/null || exit 127
    shift && echo $$ >"$0/group" && [ ! -e "$0/stop" ] && exec "$@"' "$stage" "$@"
  if [ -n "$wants_job_control" ] || [ -z "$setsid" ]; then set -m; else set -- "$setsid" "$@"; fi
  (
    case $output in hidden) exec >/dev/null 2>&1 ;; value) exec >"$stage/value" ;; esac
    [ -z "$pty" ] || exec </dev/tty
    [ -z "$directory" ] || cd "$directory" || exit
    umask "$step_umask"
    export TFBOOT_SCRATCH="$stage/scratch"
    "$variables" && exec "$@" 3<&- 6<&- 7>&-
  )
  status=$?
  set +m
  # The watcher still needs the group of a step that it is stopping.
  [ ! -e "$stage/stop" ] || exit 1
  unstarted=
  [ -s "$stage/group" ] || [ ! -e "$stage/group" ] || unstarted=yes
  is_stage_ours || mkdir -m 700 "$stage" || fail_because "The staging folder $stage is gone."
  [ -d "$stage/scratch" ] || mkdir -m 700 "$stage/scratch" || fail
  true >"$stage/group" && true >>"$note"
  return "$status"
}

# send_value STATUS LIMIT: sends $stage/value in hexadecimal and then its size, and returns STATUS.
send_value() {
  size=$(wc -c <"$stage/value") || fail
  [ "$size" -le "$2" ] || fail_because "The value is larger than the limit of $2 bytes."
  od -An -v -tx1 "$stage/value" | { tr -d ' \n' && echo; } | fold -w 2000 | while read -r bytes; do say data "$bytes"; done
  say value "$size"
  rm -f "$stage/value"
  return "$1"
}

# ask_if FLAG: ends the execution, so that the engine can plan the step again from what it has been told.
ask_if() {
  [ -n "$1" ] || return 0
  say ask
  exit 0
}

# check_syntax NUMBER SHELL...: has the shell read $stage/syntax-check without running it. A shell
# that is missing may yet be installed by a step, and zsh fails some valid scripts in silence.
check_syntax() {
  number=$1
  shift
  said=$("$@" -n "$stage/syntax-check" 2>&1 3<&-)
  case $? in 0 | 126 | 127) return ;; esac
  case $said in *syntax-check*) ;; *) return ;; esac
  say invalid "$number"
  emit "$said$newline"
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
