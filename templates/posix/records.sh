# Prints the records of a download for the paths in "$@". A file that grows is cut at the size it had.
facts=$(stat -c %a,%s "$@" 2>/dev/null || stat -f %Lp,%z "$@" 2>/dev/null) || { echo "A file vanished." >&2 && exit 1; }
for fact in $facts; do
  kind=other
  if [ -h "$1" ]; then :; elif [ -d "$1" ]; then kind=folder; elif [ -f "$1" ]; then kind='file'; fi
  printf '\036%s name\n%s\036%s %s %s\n' "$TFBOOT_TAG" "${1#"$TFBOOT_SOURCE"}" "$TFBOOT_TAG" "$kind" "${fact%,*}" || exit
  if [ "$kind" = file ]; then
    # A file under /proc holds more than its size says.
    if [ "${fact#*,}" = 0 ]; then cat "$1"; else head -c "${fact#*,}" "$1"; fi || exit
  fi
  shift
done
