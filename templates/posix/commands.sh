# Runs the user's scripts, and sends their values.
export TFBOOT_SCRATCH="$stage/scratch"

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
