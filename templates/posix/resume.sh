# The part of the launcher that only a later session needs: finds out what became of the run.
# Set above: greeting, first_boot, and the segment and offset at which to go on.

# Prints the processes that the other sessions of this execution have left. Their command lines hold
# their greetings, which start with the id. Fails if it cannot find even this session.
other_sessions() {
  if [ -r /proc/self/cmdline ]; then
    grep -q "$greeting" /proc/$$/cmdline || return
    grep -l "${id}[-]" /proc/[0-9]*/cmdline | while read -r file; do
      file=${file%/*}
      grep -q "$greeting" "$file/cmdline" || echo "${file##*/}"
    done
  else
    ps -A -ww -o pid= -o args= | awk -v id="$id" -v own="$greeting" '
      index($0, own) { is_found = 1; next }
      index($0, id "-") { print $1 }
      END { exit !is_found }'
  fi
} 2>/dev/null

# shellcheck disable=SC3067 # Every sh has -O.
find_stage() {
  for parent; do
    [ ! -O "$parent/tfboot-$id.spool" ] || { stage=$parent/tfboot-$id && return; }
  done
}

has_started() { [ -n "$stage" ] && [ -s "$stage.spool/keeper" ]; }

give_news() {
  frame "$1"
  # Some servers drop unsent output when this shell exits.
  read -r _
  exit 0
}

# Returns only if the run has not started, and no other session can start it.
resume() {
  find_stage "$@"
  [ -z "$first_boot" ] || [ "$first_boot" = "$boot" ] || { remove_folders "$stage" && give_news gone; }
  rounds=0
  until has_started; do
    sessions=$(other_sessions) && [ $((rounds += 1)) -le 100 ] || give_news gone
    # A session that has started the run outlives this signal. If a step has cleared the temp
    # folder, its keeper soon writes the record again.
    is_any_left=
    for session in $sessions; do ! kill -USR1 "$session" 2>/dev/null || is_any_left=yes; done
    [ -z "$is_any_left" ] || sleep 0.1
    find_stage "$@"
    [ -n "$is_any_left" ] || has_started || { report_upload && return; }
  done
  has_keeper "$stage.spool" || { remove_folders "$stage" && give_news gone; }
  follow
}

report_upload() {
  # Folders that were only half made are made again.
  [ -p "$stage.spool/control" ] || { remove_folders "$stage" && stage=''; }
  set -- 0
  if [ -n "$stage" ]; then
    [ ! -e "$stage/payload" ] || set -- $(($(wc -c <"$stage/payload")))
    for range in "$stage"/stored-*; do [ ! -e "$range" ] || set -- "$@" "${range##*/stored-}"; done
  fi
  frame kept "$@"
  return 0
}

# Sets next to the first later segment, or to the frame that ends the stream, or to nothing.
find_next() {
  ending=''
  is_alive "$keeper" || ending=gone
  [ ! -e "$spool/dropped" ] || ending=abandoned
  [ ! -e "$spool/drained" ] || ending=drained
  next=$((segment + 1))
  [ ! -e "$spool/$next" ] || return 0
  next=''
  # A step that clears the temp folder leaves a gap.
  for file in "$spool"/[0-9]*; do
    number=${file##*/}
    [ -e "$file" ] && [ "$number" -gt "$segment" ] && [ "$number" -le "${next:-$number}" ] && next=$number
  done
  next=${next:-$ending}
}

# The file may lag behind what the first session has already delivered.
open_segment() {
  until [ -e "$spool/$segment" ]; do
    find_next
    [ -z "$next" ] || [ -e "$spool/$segment" ] || { exec 8</dev/null && frame gap && return; }
    sleep 0.1
  done
  exec 8<"$spool/$segment"
  bytes=$(wc -c <"$spool/$segment")
  offset=$((bytes < offset ? bytes : offset))
  [ "$offset" = 0 ] || dd bs="$offset" count=1 <&8 >/dev/null || return
  frame at "$segment" "$offset"
}

copy_spool() {
  trap 'kill $!; exit 1' TERM
  while :; do
    open_segment || return
    while :; do
      find_next
      cat <&8 &
      wait $! || return
      [ -z "$next" ] || break
      sleep 0.2 >/dev/null
    done
    [ ! -e "$spool/damaged-$segment" ] || frame gap
    case $next in [a-z]*) frame "$next" && return ;; esac
    [ "$next" = $((segment + 1)) ] || frame gap
    segment=$next offset=0
  done
}

follow() {
  spool=$stage.spool
  [ ! -h "$spool/agent" ] || [ -z "${SSH_AUTH_SOCK-}" ] || ln -sf "$SSH_AUTH_SOCK" "$spool/agent"
  exec 2>/dev/null 3>&- 7<>"$spool/control"
  tell "attach $$"
  # If the copy breaks off, the end of the session makes the follower come again.
  (copy_spool || kill $$) &
  trap 'kill $!; exit 0' HUP TERM
  listen $$
  kill $!
  exit 0
}
