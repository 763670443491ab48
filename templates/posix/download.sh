# Sends a file or folder as records, and then their hash. Set above: TFBOOT_TAG, which starts a record.

list_download() {
  if is_open_to_all "${TFBOOT_SOURCE%/*}"; then reach=755; else reach=700; fi
  printf '\036%s parent %s\n' "$TFBOOT_TAG" "$reach"
  find "$TFBOOT_SOURCE" -name "tfboot-$id*" -prune -o -exec sh "$stage/records" {} + || echo "It cannot be read." >&2
  printf '\036%s end\n' "$TFBOOT_TAG"
}

send_download() {
  [ -e "$1" ] || fail_because "It does not exist on the host, or this user may not enter its folder."
  [ ! -h "$1" ] || is_trusted_link "$1" || fail_because "It is another user's link. Name the file that it leads to."
  [ -f "$1" ] || [ -d "$1" ] || fail_because "It is neither a regular file nor a folder."
  expect_much_hashing
  command -v "$sha256" >/dev/null || fail_because "The host has no sha256sum to check it with."
  TFBOOT_SOURCE=$(readlink -f "$1") || fail_because "Its path cannot be resolved."
  export TFBOOT_SOURCE TFBOOT_TAG
  # In the background, so that a stop need not wait for it.
  list_download 2>"$stage/complaint" 3<&- 6<&- 7>&- | tee "$stage/out" | "$sha256" "$sha256_first" "$sha256_second" >"$stage/sum" &
  background=$!
  wait $!
  background=''
  [ ! -s "$stage/complaint" ] || fail_because "$(head -n 1 "$stage/complaint")"
  read -r sum _ <"$stage/sum"
  say sum "$sum"
}
