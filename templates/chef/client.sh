# Finds the client, which may be off the PATH of sudo or of a login with no terminal.
# Set above: product, program, version, client_path.
die() {
  echo "tfboot: $1"
  exit 1
}

find_client() {
  client=
  if [ -n "$client_path" ]; then
    client=$(command -v "$client_path")
    return
  fi
  # Chef 19 keeps each version in a folder named for the time of its release.
  newest=0 released=
  for found in /hab/pkgs/chef/chef-infra-client/"$version"*/*/bin/"$program"; do
    release=${found%/bin/*}
    [ -x "$found" ] && [ "${release##*/}" -gt "$newest" ] || continue
    newest=${release##*/} released=$found
  done
  for client in "/opt/$product/bin/$program" "$released" "$(command -v "$program")" \
    "/usr/local/bin/$program" "/opt/local/bin/$program"; do
    [ -f "$client" ] && [ -x "$client" ] && return
  done
  return 1
}

# Whether the client is there, in the wanted version. Starting it takes a second,
# so it is asked only when the version matters.
has_client() {
  find_client || return
  [ -n "$version" ] || [ "$product" = chef-ice ] || return 0
  found=$("$client" --version 2>/dev/null | sed -n 's/^[^:]*: \([0-9][0-9.]*\).*/\1/p' | tail -n 1)
  if [ -z "$version" ]; then
    [ "${found%%.*}" -ge 19 ]
  else
    case $found. in "$version".*) ;; *) false ;; esac
  fi
}
