# Runs as the login user: stores the payload from stdin, then starts it.
# Set above: nonce, id, size, needs_kib, is_bulk, terminal, stale, and in "$@" the
# folders to try for staging.
exec 2>&1
# Hardened hosts export this, and bash would end a read of the lifeline after so many seconds.
unset TMOUT
say() { printf '\036%s %s\n' "$nonce" "$*"; }
give_up() {
  echo "$1"
  exit 1
}

# A small payload is not worth a call to df.
has_room() {
  [ "$needs_kib" -lt 1024 ] && return
  df -Pk "$1" 2>/dev/null | {
    read -r _
    read -r _ _ _ free_kib _ || exit 0
    [ "$free_kib" -ge "$needs_kib" ]
  }
}

if [ -r /proc/sys/kernel/random/boot_id ]; then
  read -r boot </proc/sys/kernel/random/boot_id
else
  # macOS and FreeBSD have an id. The time of the boot moves when the clock is set.
  boot=$(
    exec 2>/dev/null
    export PATH="$PATH:/sbin:/usr/sbin" TZ=UTC0
    { sysctl -n kern.bootsessionuuid || sysctl -nx kern.boot_id || sysctl -n kern.boottime; } | cksum
  )
fi
say hello "$boot"

# An earlier run that lost its connection may not have cleaned up.
# shellcheck disable=SC3067 # Every sh has -O.
case $stale in */tfboot-*) [ ! -O "$stale" ] || rm -rf "$stale" 2>/dev/null ;; esac

# A step may clear the temp folder, and anyone may then take the staging folder's name.
# shellcheck disable=SC3067 # Every sh has -O.
remove_stage() { [ ! -O "$stage" ] || rm -rf "$stage"; }

stage=
trap remove_stage EXIT
trap 'exit 1' HUP INT TERM PIPE
for parent; do
  case $parent in /*) ;; *) parent=$PWD/$parent ;; esac
  has_room "$parent" && mkdir -m 700 "$parent/tfboot-$id" 2>/dev/null || continue
  stage=$parent/tfboot-$id
  mkfifo -m 600 "$stage/in" "$stage/out" 2>/dev/null && mkdir -m 700 "$stage/scratch" 2>/dev/null && break
  rm -rf "$stage"
  stage=
done
[ -n "$stage" ] ||
  give_up "No folder to work in: none of $* is writable with $needs_kib KiB free. Set script_path."
say stage "$stage"

payload=follows
[ -z "$is_bulk" ] || read -r payload || exit 1
if [ "$payload" = follows ]; then
  # Lanes that failed may still be writing to their own file.
  [ -z "$is_bulk" ] || rm -f "$stage/payload"
  (umask 077 && exec head -c "$size" >"$stage/payload") || give_up "Cannot store the upload in $stage."
fi
[ "$(wc -c <"$stage/payload")" -eq "$size" ] || give_up "The upload was cut short."

# Output goes through a relay that outlives the connection, because a daemon
# that writes to a closed pipe is killed.
(
  trap '' HUP PIPE
  cat
  say drained
  exec cat >/dev/null
) <"$stage/out" 2>/dev/null &
exec >"$stage/out" 2>&1

if [ -n "$terminal" ]; then
  # A second channel starts the payload on a terminal. Its stdin comes from
  # here, so no secret crosses that terminal.
  { say staged && cat >&3; } 3<>"$stage/in"
  for _ in 1 2 3 4; do [ ! -e "$stage/group" ] || sleep 1; done
  exit 0
fi

sh "$stage/payload"
remove_stage
say ended

# Some servers drop unsent output when this shell exits, so the client ends it.
exec >/dev/null 2>&1
while read -r _; do :; done
