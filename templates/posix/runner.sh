# The head of the payload: becomes root, watches the connection, runs steps.
# Set above: nonce, id, pty, and the function elevate.
stage=${0%/*}
# This folder is removed at the end, so it must be the one that the launcher made.
case $stage in */"tfboot-$id") ;; *) exit 1 ;; esac
# As in the launcher: a terminal's channel and sudo may each bring it back.
unset TMOUT
[ "${1-}" = elevated ] || elevate sh "$0" elevated "${SSH_AUTH_SOCK-}"
login_owner=${1:+${SUDO_UID:+$SUDO_UID:$SUDO_GID}}
[ -z "${2-}" ] || export SSH_AUTH_SOCK="$2"

# A step may leave the pipe non-blocking, and full.
say() {
  tries=0
  until printf '\036%s %s\n' "$nonce" "$*" 2>/dev/null || [ $((tries += 1)) -gt 60 ]; do sleep 1; done
}
newline='
'
step_umask=$(umask)
setsid=$(command -v setsid)
pending=
outer=
temporary_files=
last_line=
unstarted=
# Where an inline script notes its line. Other users cannot guess the name.
note=$stage/note-$nonce

# Writes its argument without putting it on a command line.
if [ -n "${KSH_VERSION-}" ]; then
  emit() { print -rn -- "$1"; }
else
  emit() { printf %s "$1"; }
fi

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

# Stdin is the lifeline: when it ends, so does the running step.
watch() {
  trap '' HUP PIPE
  while read -r _; do :; done
  trap '' TERM
  true >"$stage/stop"
  # Descriptor 5 still leads to the file if the step has cleared the temp folder.
  if [ -e "$stage/group" ]; then read -r groups <"$stage/group"; else read -r groups <&5; fi
  kill -TERM $$
  [ -n "$groups" ] || return 0
  find_groups
  signal_groups TERM
  for pause in 0.1 0.2 0.4; do
    sleep "$pause"
    any_group_lives || return 0
  done
  # What is deaf to SIGTERM may still be starting commands.
  signal_groups STOP
  find_groups
  # The step may have called sudo itself, and only root can stop root.
  [ "$(id -u)" = 0 ] || sudo -n sh -c 'for s in TERM KILL; do
    for group in $1; do kill "-$s" "-$group"; done; [ $s = KILL ] || sleep 0.5
  done' sh "$groups"
  signal_groups KILL
}

remove_temporary_files() {
  [ -z "$temporary_files" ] || eval "rm -f $temporary_files" || say leftover "$temporary_files"
  temporary_files=
}

# A step may clear the temp folder, and anyone may then take the staging folder's name.
# shellcheck disable=SC3067 # Every sh has -O.
is_stage_ours() { [ -e "$note" ] || [ -O "$stage" ]; }

clean_up() {
  trap '' HUP INT TERM PIPE
  [ -z "$pending" ] || rm -rf "$pending" ${outer:+"$outer"}
  remove_temporary_files
  kill "$watcher" 2>/dev/null
  wait "$watcher" 2>/dev/null
  ! is_stage_ours || rm -rf "$stage" || say leftover "$stage"
}

umask 077
: >"$stage/group"
echo 0 >"$note"
exec 3<"$0" 4<&0 </dev/null
watch <&4 3<&- 5<"$stage/group" >/dev/null 2>&1 &
watcher=$!
exec 4<&-
trap clean_up EXIT
trap 'exit 1' HUP INT TERM PIPE
# Open is enough from here on, and a crash then leaves no secret of it behind.
rm -f "$0"
say running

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
  say exit "$status" "$line" "$flags"
  for passing; do [ "$status" != "$passing" ] || return 0; done
  exit 0
}

# A failure of ours, which no exit policy may accept.
fail() {
  [ $# = 0 ] || echo "$1"
  say fail
  exit 0
}

# Once a command is launched, errors leave the output out, so the cause goes in the marker.
fail_because() {
  say fail "$1"
  exit 0
}

# launch PROGRAM COMMAND...: runs the command, which needs PROGRAM, in a process group of its own
# and with the step's variables. It stays in the foreground, where it does not inherit an ignored
# SIGINT. The group's file is written last, and so proves that the exit code is the command's own.
launch() {
  program=$1
  # shellcheck disable=SC2016 # The inner shell expands these.
  set -- /bin/sh -c 'command -v "$1" >/dev/null || exit 127
    shift && echo $$ >"$0/group" && [ ! -e "$0/stop" ] && exec "$@"' "$stage" "$@"
  if [ -n "$pty" ] || [ -z "$setsid" ]; then set -m; else set -- "$setsid" "$@"; fi
  (
    [ -z "$pty" ] || exec </dev/tty
    umask "$step_umask"
    export TFBOOT_SCRATCH="$stage/scratch"
    "$variables" && exec "$@" 3<&-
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
  od -An -v -tx1 "$stage/value" | while read -r bytes; do say data "$bytes"; done
  say value "$size"
  rm -f "$stage/value"
  return "$1"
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
