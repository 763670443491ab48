# Runs as the login user: stores the payload from stdin, then starts it.
# Set above: nonce, id, size, keeper_size, needs_kib, is_told, is_large, is_resumed, stale, the
# settings of keeper.sh, and in "$@" the folders to try for staging.
exec 3>&2 2>&1
# Hardened hosts export this, and bash would end a read after so many seconds.
unset TMOUT
frame() { printf '\036%s: %s\n' "$nonce" "$*"; }

# A step may clear the temp folder, and anyone may then take our folders' names.
# shellcheck disable=SC3067 # Every sh has -O.
remove_folders() {
  [ -n "$1" ] || return 0
  for folder in "$1" "$1.spool"; do [ ! -O "$folder" ] || rm -rf "$folder" 2>/dev/null; done
}

end_upload() { [ -z "$watcher" ] || { kill "$watcher" && wait "$watcher"; } 2>/dev/null; }

# Removes what was stored, and tells the follower not to try again.
give_up() {
  end_upload
  remove_folders "$stage"
  echo "$1"
  frame failed
  exit 1
}

make_folders() {
  if [ "$needs_kib" -ge 1024 ]; then
    df -Pk "$1" | { read -r _ && read -r _ _ _ free_kib _ || exit 0; [ "$free_kib" -ge "$needs_kib" ]; } || return
  fi
  stage=$1/tfboot-$id
  mkdir -m 700 "$stage" "$stage/scratch" "$stage.spool" &&
    mkfifo -m 600 "$stage/in" "$stage/out" "$stage/live" "$stage.spool/control" || return
  # For a small payload, filling the room is cheaper than a call to df.
  [ "$needs_kib" -ge 1024 ] || { printf "%$((needs_kib * 1024))s" '' >"$stage/room" && true >"$stage/room"; }
}

if [ -z "$boot" ]; then
  # macOS and FreeBSD have an id. The time of the boot moves when the clock is set.
  boot=$(
    exec 2>/dev/null
    export PATH="$PATH:/sbin:/usr/sbin" TZ=UTC0
    { sysctl -n kern.bootsessionuuid || sysctl -nx kern.boot_id || sysctl -n kern.boottime; } | cksum
  )
fi
frame hello "$boot"
# The last execution may have lost its connection before it was told to clean up.
case $stale in */tfboot-*) remove_folders "$stale" ;; esac
if [ "$size" = 0 ]; then
  printf '\036%s %s\n' "$nonce" running "$nonce" ended "$nonce" drained
  while read -r _; do :; done
  exit 0
fi

for parent; do
  shift
  case $parent in /*) set -- "$@" "$parent" ;; *) set -- "$@" "$PWD/$parent" ;; esac
done
stage='' watcher=''
trap : PIPE
# A later session ends this one with SIGUSR1. A trap lets the running command finish first.
trap 'exit 1' USR1
[ -z "$is_resumed" ] || resume "$@"
trap 'end_upload; remove_folders "$stage"; exit 1' HUP INT TERM
for parent; do
  [ -z "$stage" ] || break
  make_folders "$parent" 2>/dev/null || { remove_folders "$stage" && stage=; }
done
[ -n "$stage" ] ||
  give_up "No folder to work in: none of $* is writable with $needs_kib KiB free. Set script_path."
frame stage "$stage"

[ -z "$is_large" ] || watch_upload
way=from block=0
[ -z "$is_told" ] || read -r way block || way=nowhere
case $way in
from)
  # On a silent link, this command never finishes.
  trap - USR1
  (
    umask 077
    exec 1<>"$stage/payload"
    [ "$block" = 0 ] || dd bs=65536 seek="$block" conv=notrunc </dev/null 2>/dev/null || exit
    exec head -c "$((size - block * 65536))"
  )
  ;;
stored) mv "$stage/lanes" "$stage/payload" ;;
esac || give_up "Cannot store the upload in $stage."
trap 'exit 1' USR1
[ "$way" != stop ] || give_up ''
if [ ! -e "$stage/payload" ] || [ "$(wc -c <"$stage/payload")" -ne "$size" ]; then
  # A large upload is kept for a later session, until its watcher gives up.
  [ -n "$is_large" ] || remove_folders "$stage"
  exit 1
fi
end_upload

# A shell reads this line byte by byte, so the rest of the launcher comes with the payload.
eval "$(head -c "$keeper_size" "$stage/payload")"
start_run
