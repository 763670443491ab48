# What placing files, downloading and changing the user all need to know about a path.
# use_hasher PROGRAM WORD WORD: the command that prints lines of a SHA-256 and a name.
use_hasher() { sha256=$1 sha256_first=$2 sha256_second=$3; }
if command -v sha256sum >/dev/null; then
  use_hasher sha256sum -b --
elif command -v shasum >/dev/null; then
  use_hasher shasum -a 256
else
  use_hasher sha256 -r --
fi

# OpenSSL takes longer to start, and then uses the processor's own instructions.
expect_much_hashing() {
  [ "$sha256" = openssl ] || ! openssl sha256 -r </dev/null >/dev/null 2>&1 || use_hasher openssl sha256 -r
}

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
