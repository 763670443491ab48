# Lists the folders that are to be purged, and removes what the engine has chosen from such a list.
# The list's records end with NUL; `docs/host-protocol.md` describes them.

# refuse_home FOLDER HOME: FOLDER must not be the home, nor hold it.
# shellcheck disable=SC3013 # Every sh has -ef.
refuse_home() {
  above=$2
  while [ -d "$above" ] && [ ! "$above" -ef / ]; do
    [ ! "$1" -ef "$above" ] || fail "purge refuses $1, which is a home folder or holds one."
    above=$above/..
  done
}

# shellcheck disable=SC3013 # Every sh has -ef.
check_purge_root() {
  [ -d "$1" ] || return 0
  command -v find >/dev/null || fail "purge needs the program find, which the host lacks."
  [ -r "$1" ] && [ -x "$1" ] || fail "purge cannot list $1, which this user may not read."
  for top in / /*; do
    [ ! "$1" -ef "$top" ] || fail "purge refuses $1, which is the root or a top-level folder of the system."
  done
  for home in "$PWD" "$HOME" /home/* /Users/*; do refuse_home "$1" "$home"; done
  while IFS=: read -r _ _ _ _ _ home login_shell; do
    case $login_shell in */nologin | */false | */sync) ;; *) refuse_home "$1" "$home" ;; esac
  done </etc/passwd
  above=$1
  while [ "${above#*/}" != "$above" ]; do
    [ ! -h "$above" ] || is_trusted_link "$above" || fail "purge refuses $1, since $above is another user's link."
    above=${above%/*}
  done
}

# list_surroundings PLACE...: the login folder, the mounts, and where these folders and links lead.
list_surroundings() {
  printf 'L%s\000' "$PWD"
  [ ! -r /proc/self/mountinfo ] || sed 's/^\([^ ]* \)\{4\}\([^ ]*\).*/M\2/' /proc/self/mountinfo | tr '\n' '\000'
  for place; do
    if [ -d "$place" ] || [ ! -h "$place" ]; then
      (cd -P "$place" 2>/dev/null && printf 'R%s\000' "$PWD") || printf 'R\000'
    else
      printf 'R%s\000' "$(readlink -f "$place")"
    fi
  done
}

# What cannot be listed is not removed.
list_folder() (
  printf 'P\000D\000'
  cd -P "$1" || exit 0
  find . -xdev -type d -print0
  printf 'F\000'
  find . -xdev -type f -print0
  printf 'O\000'
  find . -xdev ! -type d ! -type f -print0
) 2>/dev/null

remove_here() {
  for name; do
    shift
    if [ -d "$name" ] && [ ! -h "$name" ]; then
      held=$(ls -A "$name") || return
      [ -z "$held" ] || continue
      [ -n "$journal" ] || { rmdir "$name" && continue; } || return
    fi
    if [ -e "$name" ] || [ -h "$name" ]; then set -- "$@" "$name"; fi
  done
  [ $# -gt 0 ] || return 0
  if [ -n "$journal" ]; then mv "$@" "$record/removed/"; else rm -f "$@"; fi
}

# remove_from FOLDER NAME...: FOLDER had no link in its path when it was listed, and must have none now.
remove_from() {
  folder=$1
  shift
  [ -d "$folder" ] || return 0
  [ -z "$journal" ] || { begin_entry "$folder" && end_entry; }
  (
    cd -P "$folder" || exit
    [ "$PWD" = "$folder" ] || { echo "$folder changed during the run." && exit 1; }
    remove_here "$@"
  ) || fail
}
