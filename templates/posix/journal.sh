# Records changes to files, so that they can be undone. A journal is a private folder that outlives
# the run. It holds numbered entries, each for one folder of the host, and their count.
if [ "$(id -u)" = 0 ]; then journals=/var/lib/tfboot-changes; else journals=$HOME/.tfboot-changes; fi

# has_changes JOURNAL...
has_changes() {
  for key; do [ ! -d "$journals-$key" ] || return 0; done
  return 1
}

# count_entries FOLDER: sets entries.
count_entries() { read -r entries 2>/dev/null <"$1/count" || entries=0; }

# begin_entry FOLDER: sets record. It counts only from end_entry on.
begin_entry() {
  case $1 in /*) ;; *) set -- "$PWD/$1" ;; esac
  [ -d "${journals%/*}" ] || (umask 022 && mkdir -p "${journals%/*}")
  has_changes "$journal" || mkdir -m 700 "$journals-$journal" || fail "There is no place to keep the old files."
  count_entries "$journals-$journal"
  record=$journals-$journal/$((entries + 1))
  [ ! -e "$record" ] || rm -rf "$record"
  mkdir "$record" "$record/new" "$record/old" "$record/in-place" "$record/removed" || fail
  text "$record/folder" "$1/"
}

end_entry() { echo $((entries + 1)) 1<>"$journals-$journal/count" || fail; }

# record_folders PATH...: notes those that are about to be made, with their missing parents.
record_folders() {
  begin_entry .
  for missing; do
    case $missing in /*) ;; *) missing=$PWD/$missing ;; esac
    until [ -d "$missing/" ]; do
      emit "$missing$newline"
      missing=${missing%/*}
    done
  done >"$record/made" || fail
  end_entry
}

# record_files NAME...: keeps what these names in $target hold now.
record_files() {
  begin_entry "$target"
  for name; do
    shift
    ! is_trusted_link "$target/$name" || continue
    if [ -e "$target/$name" ] || [ -h "$target/$name" ]; then
      set -- "$@" "$target/${name#./}"
      case $in_place in *"/${name#./}/"*) text "$record/in-place/$name" '' ;; esac
    else
      text "$record/new/$name" ''
    fi
  done
  [ $# = 0 ] || cp -a "$@" "$record/old/" || fail "The old files cannot be kept."
  end_entry
}

# restore_in_place COPY PATH
restore_in_place() {
  [ -f "$2" ] && [ ! -h "$2" ] || return
  # The file that could not be replaced cannot be restored, and need not be.
  cmp -s "$1" "$2" || cat "$1" >"$2" || return
  { touch -r "$1" "$2" && chmod "$(stat -c %a "$1" || stat -f %Lp "$1")" "$2"; } 2>/dev/null
  rm -f "$1"
}

# undo_entry FOLDER: clears is_undone if a file does not go back. It is safe to repeat.
undo_entry() {
  folder=$(cat "$1/folder") || { is_undone='' && return; }
  for saved in "$1"/*/* "$1"/*/.[!.]* "$1"/*/..?*; do
    [ -e "$saved" ] || [ -h "$saved" ] || continue
    name=${saved##*/}
    case ${saved#"$1"/} in
    new/*) rm -f "$folder$name" ;;
    removed/*) [ -e "$folder$name" ] || [ -h "$folder$name" ] || mv "$saved" "$folder" ;;
    old/*) { [ ! -e "$1/in-place/$name" ] && mv -f "$saved" "$folder" 2>/dev/null; } || restore_in_place "$saved" "$folder$name" ;;
    esac || is_undone=''
  done
  # A folder that has been filled since is left.
  [ ! -e "$1/made" ] || LC_ALL=C sort -ru "$1/made" | while IFS= read -r made; do rmdir "$made" 2>/dev/null || :; done
}

# Undoes the journals that $undo lists. One whose files a service may have read goes on counting as
# changed, since the service must now read the old ones again.
go_back() {
  eval "set -- $undo"
  undo=''
  [ -z "$pending" ] || rm -rf "$pending" ${outer:+"$outer"}
  has_changes "$@" || return 0
  is_whole=yes
  for key; do
    is_undone=yes
    count_entries "$journals-$key"
    while [ "$entries" -gt 0 ]; do
      undo_entry "$journals-$key/$entries"
      entries=$((entries - 1))
      [ -z "$is_undone" ] || echo "$entries" >"$journals-$key/count"
    done
    if [ -z "$is_undone" ]; then
      is_whole=''
      say unrestored "$journals-$key"
    elif [ -e "$journals-$key/reloaded" ]; then
      rm -rf "$journals-$key"/[0-9]*
    else
      rm -rf "$journals-$key"
    fi
  done
  [ -z "$is_whole" ] || say restored
}

# mark_reloaded JOURNAL...
mark_reloaded() { for key; do ! has_changes "$key" || text "$journals-$key/reloaded" ''; done; }

# keep_changes JOURNAL...
keep_changes() {
  for key; do
    ! has_changes "$key" || { true >"$journals-$key/count" && rm -rf "$journals-$key"; } || say leftover "$journals-$key"
  done
}
