# Stops the running step when the runner's stdin ends.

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
