# Finds the files of a batch that are already right, and places the others.
# A BATCH is FOLDER MODE OWNER EXECUTABLE SIZE ENTRY..., and an ENTRY is NUMBER:HASH/NAME. HASH is
# the start of the content's SHA-256, or - if the file is not to be compared.

# list_sums ENTRY...: prints the hashes of those files whose access is right.
list_sums() {
  cd "$target" || return
  for entry; do
    shift
    set -- "$@" "./${entry#*/}"
  done
  [ -n "$mode$owner$executable$file_size" ] || exec "$sha256" "$sha256_first" "$sha256_second" "$@"
  user=${owner%%:*}
  group=${owner#"$user"}
  [ "$group" != : ] || group=:$(id -g "$user")
  exec find -L "$@" -prune ${mode:+-perm "$mode"} ${executable:+-perm -100} ${file_size:+-size "${file_size}c"} \
    ${user:+-user "$user"} ${group:+-group "${group#:}"} -exec "$sha256" "$sha256_first" "$sha256_second" {} +
}

# match_sums ENTRY...: prints the numbers of those whose hashes are on stdin, in the same order.
# A name that is printed with escapes is alone in its batch.
match_sums() {
  while IFS= read -r line; do
    while [ $# -gt 1 ] && [ "${1#*/}" != "${line#*./}" ]; do shift; done
    entry=${1%%/*}
    case ${line#\\} in "${entry#*:}"*) emit " ${entry%:*}" ;; esac
  done
}

# compare_batch BATCH: sets same to the numbers of the files that are right.
compare_batch() {
  target=$1 mode=$2 owner=$3 executable=$4 file_size=$5 same=''
  shift 5
  [ -d "$target" ] || return 0
  for entry; do
    shift
    old=$target/${entry#*/}
    [ -f "$old" ] || continue
    case $entry in *:-/*) continue ;; esac
    if [ ! -h "$old" ] || is_trusted_link "$old"; then set -- "$@" "$entry"; fi
  done
  [ $# -gt 0 ] || return 0
  [ "${#file_size}" -lt 8 ] || expect_much_hashing
  same=$( (list_sums "$@") 2>/dev/null 3<&- | match_sums "$@")
  [ -z "$same" ] || say "same$same"
}

is_same() {
  case "$same " in *" $1 "*) return 0 ;; esac
  return 1
}

# expect_batch BATCH: for files whose content has not been sent.
expect_batch() {
  compare_batch "$@"
  shift 5
  for entry; do is_same "${entry%%:*}" || is_lacking=yes; done
}

# put_text NUMBER NAME TEXT, and put_blob NUMBER NAME SIZE
put_text() { is_same "$1" || text "$pending/$2" "$3"; }
put_blob() { if is_same "$1"; then take "$3" >/dev/null || fail; else blob "$pending/$2" "$3"; fi; }

# place_batch BATCH: the function write_batch puts each of its files.
place_batch() {
  compare_batch "$@"
  shift 5
  for entry; do
    shift
    is_same "${entry%%:*}" || set -- "$@" "./${entry#*/}"
  done
  [ $# -gt 0 ] || { write_batch && return; }
  open_batch "$target" "$mode" "$owner" "$@"
  write_batch
  [ -z "$check_file" ] || check_batch "$@"
  close_batch "$@"
}

# check_batch NAME...: gives each new copy to the function that check_file names.
check_batch() {
  for name; do
    case $pending in /*) copy=$pending/${name#./} ;; *) copy=$PWD/${pending#./}/${name#./} ;; esac
    [ -z "$executable" ] || chmod u+x "$copy" || fail
    say launch
    export TFBOOT_FILE="$copy"
    "$check_file" || fail_because "validate refused the new ${name#./}, with exit code $?."
    unset TFBOOT_FILE
    say preparing
  done
}

# drop_journals JOURNAL...: looks in the places of both root and other users, which saves a call to id.
# shellcheck disable=SC3067 # Every sh has -O.
drop_journals() {
  for key; do
    for folder in "/var/lib/tfboot-changes-$key" "$HOME/.tfboot-changes-$key"; do [ ! -O "$folder" ] || rm -rf "$folder"; done
  done
}
