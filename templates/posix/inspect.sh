# What placing files, downloading and changing the user all need to know about a path.
if command -v sha256sum >/dev/null; then
  sha256=sha256sum sha256_option=--
elif command -v shasum >/dev/null; then
  sha256=shasum sha256_option=-a256
else
  sha256=sha256 sha256_option=-r
fi

# Anyone else's link could aim root at any file, so it counts as absent.
is_trusted_link() {
  [ -h "$1" ] || return 1
  # shellcheck disable=SC2012 # Only the owner's number is read.
  link_owner=$(ls -ldn "$1" | { read -r _ _ number _ && echo "$number"; })
  [ "$link_owner" = 0 ] || [ "$link_owner" = "${SUDO_UID:-$(id -u)}" ]
}

# Whether every user may enter this folder, and all that lead to it.
# shellcheck disable=SC3013 # Every sh has -ef.
is_open_to_all() {
  set -- "$1/."
  while [ -d "$1" ] && [ ! "$1" -ef / ]; do set -- "$1/.." "$@"; done
  [ -d "$1" ] && [ -z "$(find "$@" -prune ! -perm -011 2>&1)" ]
}
