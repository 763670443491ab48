# The part of the launcher that only a large payload needs.

# Reports progress, which tells a slow link from a silent one. Removes an upload that nobody has
# continued for patience seconds.
# shellcheck disable=SC3013 # Every sh has -nt.
watch_upload() {
  true >"$stage/seen"
  (
    trap '' PIPE
    idle=0
    while [ $((idle += 1)) -le "$patience" ]; do
      sleep 1 >/dev/null 2>&1 3>&-
      [ "$stage/payload" -nt "$stage/seen" ] || [ "$stage/lanes" -nt "$stage/seen" ] || continue
      idle=0
      true >"$stage/seen"
      frame storing 2>/dev/null
    done
    trap : USR1
    remove_folders "$stage"
  ) &
  watcher=$!
}
