# The keeper: spools the run's output, counts time, and acts on the follower's messages.
# Set above: spool, listener, plan, and in seconds: quiet, after which a follower counts as lost; patience,
# after which the run is abandoned; and time_left, for run_timeout.
#
# Its descriptors are 0 and 7, the two ends of the pipe for messages; 3, the first session's stderr;
# 4, the runner's output; 5 and 9, the two ends of the pipe to the first session; 6, the runner's
# stdin; and 8, the current segment. No child may keep 6, since closing it is what stops the runner.
close_pipes() { exec 3>&- 4<&- 5>&- 6>&- 8<&- 9<&-; }

# shellcheck disable=SC3067 # Every sh has -O.
is_spool_ours() { [ -O "$spool" ]; }

# Marks are empty files, so they can be made on a full disk.
mark() { ! is_spool_ours || true >"$spool/$1"; }
unmark() { [ ! -e "$spool/$1" ] || rm -f "$spool/$1"; }

# Makes the folder again after a step has cleared the temp folder.
restore_spool() {
  [ ! -p "$spool/control" ] && [ -n "$keeper" ] && { is_spool_ours || mkdir -m 700 "$spool"; } || return 0
  mkfifo -m 600 "$spool/control"
  [ -z "$forwarder" ] || kill "$forwarder"
  (close_pipes && exec cat <>"$spool/control" >&7) &
  forwarder=$!
  # Linux can still reach the current segment through our descriptor.
  [ "$segment" -lt 0 ] || ln -s "/proc/$keeper/fd/8" "$spool/$segment"
  for name in $lasting_marks; do mark "$name"; done
  echo "$keeper $boot" >"$spool/keeper"
}

mark_for_good() { lasting_marks="$lasting_marks $1" && mark "$1"; }

# dd ends after 256 reads, passes each on at once, and never reads ahead.
begin_segment() {
  restore_spool
  # A restored segment is a link to the descriptor that is about to be reused.
  if [ -h "$file" ] && is_spool_ours; then cat <&8 >"$spool/copy" && mv "$spool/copy" "$file"; fi
  file=$spool/$((segment + 1))
  is_spool_ours && true >"$file" || file=/dev/null
  exec 8<"$file"
  segment=$((segment + 1)) is_storing=yes reads=''
  (
    LC_ALL=C dd bs=8192 count=256 <&4 2>&7 3>&- 4<&- 5>&- 6>&- 8<&- 9<&- &
    close_pipes
    tell "reader $!"
    wait
  ) | (
    exec >&5
    close_pipes
    frame at "$segment" 0
    tee "$file"
    tell "stored $?"
  ) &
}

# end_segment STATUS: STATUS is that of tee.
end_segment() {
  is_storing=''
  [ -n "$reads" ] || kill "$reader"
  reader=''
  [ "$1" = 0 ] || mark "damaged-$segment"
  if [ "${reads:-256}" -lt 256 ]; then
    is_over=yes is_drained=yes
    mark_for_good drained
    (exec >&5 && close_pipes && frame drained) &
    return
  fi
  bytes=$(wc -c <"$file")
  # A small file still takes a block.
  bytes=$((${bytes:-0} < 4096 ? 4096 : bytes))
  sizes="$sizes$bytes " spooled=$((spooled + bytes))
}

# Reads on while another 2 MiB fit into the 16 MiB that the spool may hold.
keep_reading() {
  [ -z "$is_storing$is_drained$is_dropping" ] || return 0
  if [ "$spooled" -le 14680064 ]; then
    begin_segment
  elif [ "$silence" -ge "$patience" ]; then
    is_dropping=yes
    mark_for_good dropped
    (exec <&4 && close_pipes && cat && tell ended) &
  fi
}

# release SEGMENT: removes the segments before this one.
release() {
  needed=$1
  set --
  while [ "$oldest" -lt "$needed" ] && [ -n "$sizes" ]; do
    set -- "$@" "$spool/$oldest"
    spooled=$((spooled - ${sizes%% *})) sizes=${sizes#* } oldest=$((oldest + 1))
  done
  [ $# = 0 ] || ! is_spool_ours || rm -f "$@"
}

# A silent session would block the output, so the first one's share is then discarded.
drop_follower() {
  [ -n "$follower" ] || return 0
  kill "$follower"
  follower=''
  [ -n "$copier" ] || return 0
  kill "$copier"
  (exec >&3 && close_pipes && frame detached) &
  (exec <&9 && close_pipes && exec cat) &
  copier=''
  exec 3>&-
}

stop_runner() {
  [ -z "$is_stopping" ] || return 0
  is_stopping=yes
  mark_for_good stopped
  exec 6>&-
}

tick() {
  silence=$((silence + 1))
  [ -z "$time_left" ] || [ $((time_left -= 1)) -gt 0 ] || stop_runner
  restore_spool
  [ "$silence" -lt "$quiet" ] && { [ -z "$copier" ] || is_alive "$copier"; } || drop_follower
  if [ -z "$follower$is_over" ]; then mark "unfollowed-$plan"; else unmark "unfollowed-$plan"; fi
  [ "$silence" -ge "$patience" ] || return 0
  mark abandoned
  [ -z "$is_waiting" ] || stop_runner
}

end_children() {
  for child in $ticker $follower $copier $forwarder; do kill "$child"; done
  [ -z "$is_drained$is_dropping" ] || return 0
  # A daemon that writes to a closed pipe is killed, so its output is read for as long as it lives.
  (exec <&4 7>&- && close_pipes && exec cat) &
  [ -z "$reader" ] || kill "$reader"
}

# The record stays, as proof that the run has started.
die() {
  end_children
  ! is_spool_ours || rm -f "$spool"/[0-9]*
  exit 1
}

# obey WORD REST
obey() {
  case $1 in
  password) [ -n "$has_password$is_stopping" ] || { has_password=yes && emit "$2$newline" >&6; } ;;
  tick) tick ;;
  ack)
    silence=0 time_left=${2#* }
    unmark abandoned
    release "${2%% *}"
    ;;
  attach)
    drop_follower
    follower=$2 silence=0
    unmark "unfollowed-$plan"
    ;;
  detach)
    [ "$2" = "$follower" ] || [ "$2" = "${copier:+first}" ] || return 0
    drop_follower
    [ -n "$is_over" ] || mark "unfollowed-$plan"
    # The follower knows of this loss at once, so it needs no time to notice it.
    silence=$((silence > quiet - 3 ? silence : quiet - 3))
    ;;
  go) mark_for_good "go-$2" ;;
  ping) [ -n "$is_stopping" ] || echo ping >&6 ;;
  stop) stop_runner ;;
  bye) patience=0 && stop_runner ;;
  keeper) keeper=$2 ;;
  waiting) is_waiting=yes ;;
  working) is_waiting='' ;;
  ended) is_over=yes ;;
  reader) reader=$2 ;;
  stored) end_segment "$2" ;;
  # dd's count of whole and partial reads, such as 3+5.
  *+*) [ "$2" != "records in" ] || reads=$((${1%+*} + ${1#*+})) ;;
  esac
}

keep() {
  trap '' HUP PIPE
  umask 077
  keeper='' file='' forwarder='' reader='' lasting_marks='' sizes='' segment=-1 oldest=0 spooled=0 silence=0
  is_storing='' is_drained='' is_dropping='' is_stopping='' is_waiting='' is_over='' has_password=''
  exec <&8 2>/dev/null 8<&-
  (exec <&9 7>&- && close_pipes && exec cat) &
  copier=$!
  exec >/dev/null
  follower=$listener
  (close_pipes && while sleep 1 7>&- && tell tick || tell; do :; done) &
  ticker=$!
  trap die TERM

  until [ -n "$is_over" ] && [ "$silence" -ge "$patience" ]; do
    keep_reading
    IFS= read -r line
    word=${line%% *}
    rest=${line#"$word"}
    obey "$word" "${rest# }"
  done
  end_children
  remove_folders "$stage"
}
