# Places files. They are written in a private folder inside their own, then renamed, so each
# appears whole and takes its own folder's security label. Nothing here changes the current folder,
# since root may be unable to return to it. A NAME always starts with ./
restorecon=
[ ! -e /sys/fs/selinux/enforce ] || restorecon=$(command -v restorecon)
uid='' journal='' check_file=''

use_default_modes() { umask "$step_umask" && umask go-w; }

is_plain() { [ ! -h "$1" ] && [ -e "$1" ]; }

# What root creates under the login folder belongs to the login user.
is_for_login() {
  case $1 in /* | */.. | */../*) return 1 ;; esac
  [ -n "$login_owner" ]
}

make_login_folders() {
  for folder; do
    shift
    is_for_login "$folder" || continue
    while [ "$folder" != . ] && [ ! -d "$folder" ]; do
      set -- "$@" "$folder"
      folder=${folder%/*}
    done
  done
  [ $# = 0 ] || { mkdir -p "$@" && chown -h "$login_owner" "$@"; } || fail
}

# folders OWNER MODE PATH...: creates those that are missing.
folders() {
  folder_owner=$1 folder_mode=$2
  shift 2
  for folder; do
    shift
    [ -d "$folder" ] || set -- "$@" "$folder"
  done
  [ $# -gt 0 ] || return 0
  [ -z "$journal" ] || record_folders "$@"
  use_default_modes
  make_login_folders "$@"
  mkdir -p "$@" || fail
  umask 077
  [ -z "$folder_owner" ] || chown -h "$folder_owner" "$@" || fail
  [ -z "$folder_mode" ] || chmod "$folder_mode" "$@" || fail
}

# Writing in place could lose the old content too if there is no room.
fail_if_full() { case $1 in *"No space"* | *"uota exceeded"*) fail "$1" ;; esac; }

# open_batch FOLDER MODE OWNER NAME...: the caller then writes each NAME under $pending.
open_batch() {
  target=$1 mode=$2 owner=$3 in_place='' read_only='' has_old=''
  shift 3
  folders '' '' "$target"
  for name; do
    [ -e "$target/$name" ] || continue
    has_old=yes
    [ -f "$target/$name" ] || [ -h "$target/$name" ] ||
      fail "${target%/}/${name#./} exists and is not a regular file."
  done
  pending=$target/.tfboot-$id${outer:+-link}
  if said=$(LC_ALL=C mkdir -m 700 "$pending" 2>&1); then
    # BusyBox drops the bit by which new files take their folder's group.
    [ ! -g "$target" ] || [ -g "$pending" ] || chmod g+s "$pending" || fail
    [ -z "$has_old" ] || copy_access "$@"
  else
    # The folder takes nothing new, as under /proc, but its files may be writable.
    pending=$stage/files${outer:+-link}
    fail_if_full "$said"
    for name; do
      [ -w "$target/$name" ] || fail "$said"
      in_place=$in_place/${name#./}/
    done
    mkdir -m 700 "$pending" || fail
  fi
  [ -n "$mode" ] || use_default_modes
}

# copy_access NAME...: makes an empty twin of each file that is to be replaced.
copy_access() {
  for name; do
    shift
    ! is_plain "$target/$name" || set -- "$@" "$target/${name#./}"
  done
  [ $# -gt 0 ] || return 0
  # Only GNU's cp can do this, and it keeps access lists and extended attributes too.
  cp -P --attributes-only --preserve=all --no-preserve=links,context "$@" "$pending" 2>/dev/null
  copied=$?
  for old; do [ ! -h "$pending/${old##*/}" ] || fail "$old changed during the run."; done
  # For anyone but root, cp says nothing when it cannot keep an owner.
  [ "$copied" != 0 ] || [ "${uid:=$(id -u)}" != 0 ] || return 0
  if accesses=$(stat -c %a,%u:%g "$@" 2>/dev/null || stat -f %Mp%Lp,%u:%g "$@" 2>/dev/null); then
    given=
    for access in $accesses; do
      case $given in *" $access "*) ;; *) give_access "$access" "$@" ;; esac
      given="$given $access "
    done
  else
    cp -p "$@" "$pending" || fail
  fi
  # No name holds a slash, so that parts them in a list.
  for old; do
    [ ! -w "$pending/${old##*/}" ] || continue
    chmod u+w "$pending/${old##*/}" || fail
    read_only=$read_only/${old##*/}/
  done
}

# give_access MODE,OWNER PATH...: serves the paths that have this as their line of $accesses.
give_access() {
  wanted=$1 rest=$accesses$newline
  shift
  for old; do
    shift
    [ "${rest%%"$newline"*}" != "$wanted" ] || set -- "$@" "$pending/${old##*/}"
    rest=${rest#*"$newline"}
  done
  for new; do [ -e "$new" ] || true >"$new" || fail; done
  if ! chown "${wanted#*,}" "$@" 2>/dev/null; then
    chown ":${wanted#*:}" "$@" 2>/dev/null
    # Only the old file can keep its owner.
    for new; do case $owner in '' | :*) in_place=$in_place/${new##*/}/ ;; esac; done
  fi
  chmod "${wanted%,*}" "$@" || fail
}

# Applies what the user gave.
set_access() {
  [ -z "$owner" ] || chown "$owner" "$@" || fail
  [ -z "$executable$mode" ] || chmod "${mode:-+x}" "$@" || fail
}

give_new_files_to_login() {
  is_for_login "$target" || return 0
  for new; do
    shift
    is_plain "$target/${new##*/}" || set -- "$@" "$new"
  done
  [ $# = 0 ] || chown "$login_owner" "$@" || fail
}

# overwrite PATH: copies a pending file into the old one, whose access is set first.
overwrite() {
  old=$target/${1##*/}
  is_plain "$old" || fail "${said:-$old changed during the run.}"
  # Only its owner may set a file's mode, even to the one that it has.
  if [ -n "$mode" ]; then has_mode=$(find "$old" -perm "$mode"); else has_mode=yes; fi
  [ -z "$owner" ] && [ -n "$has_mode" ] && { [ -z "$executable" ] || [ -x "$old" ]; } || set_access "$old"
  locked=
  [ -w "$old" ] || ! chmod u+w "$old" 2>/dev/null || locked=yes
  cat "$1" >"$old" && rm -f "$1"
  written=$?
  [ -z "$locked" ] || chmod u-w "$old" || fail
  [ "$written" = 0 ] || fail
}

# move_into_place NAME...: leaves behind only the files whose places are trusted links.
move_into_place() {
  [ -z "$journal" ] || record_files "$@"
  for name; do
    shift
    ! is_trusted_link "$target/$name" || { has_links=yes && continue; }
    case $in_place in *"/${name#./}/"*) overwrite "$pending/${name#./}" && continue ;; esac
    case $read_only in *"/${name#./}/"*) chmod u-w "$pending/$name" || fail ;; esac
    set -- "$@" "$pending/${name#./}"
  done
  [ $# -gt 0 ] || return 0
  give_new_files_to_login "$@"
  set_access "$@"
  # A file that is a mount point cannot be renamed over.
  all_moved=yes
  said=$(LC_ALL=C mv -f "$@" "$target/" 2>&1) || { all_moved='' && fail_if_full "$said"; }
  for new; do
    shift
    [ -n "$all_moved" ] || [ ! -e "$new" ] || overwrite "$new"
    set -- "$@" "$target/${new##*/}"
  done
  [ -z "$restorecon" ] || "$restorecon" "$@" 2>/dev/null
}

# write_through LINK PATH: places a pending file where a chain of trusted links leads.
write_through() {
  linked=$1 hops=0
  while is_trusted_link "$linked"; do
    [ $((hops += 1)) -le 40 ] || fail "$1 is a link that leads in a circle."
    next=$(readlink "$linked") || fail
    case $next in /*) linked=$next ;; *) linked=${linked%/*}/$next ;; esac
  done
  folder=${linked%/*}
  [ -d "$folder/" ] || fail "$1 is a link into a missing folder."
  open_batch "${folder:-/}" "$mode" "$owner" "./${linked##*/}"
  cat "$2" >"$pending/${linked##*/}" && rm -f "$2" || fail
  move_into_place "./${linked##*/}"
  rmdir "$pending" || fail
}

# close_batch NAME...
close_batch() {
  has_links=''
  move_into_place "$@"
  [ -n "$has_links" ] || set --
  outer=$pending link_folder=$target
  for link; do
    [ ! -e "$outer/$link" ] || write_through "${link_folder%/}/${link#./}" "$outer/$link"
  done
  rmdir "$outer" || fail
  pending='' outer=''
  umask 077
}
