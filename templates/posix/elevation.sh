# The start of the runner: finds its folder and its terminal, and becomes root.
# Set above: nonce, id, tag, pty, is_download, the function elevate, and the functions of shared.sh.
stage=${0%/*}
# This folder is removed at the end, so it must be the one that the launcher made.
case $stage in */"tfboot-$id") ;; *) exit 1 ;; esac
spool=$stage.spool
# As in the launcher: a terminal's channel and sudo may each bring it back.
unset TMOUT

# The keeper may have closed this pipe already, and opening only one end would then block.
read_from_keeper() { exec 9<>"$stage/in" <"$stage/in" 9>&-; }

# sudo-rs 0.2.8 starts us in the background of its terminal, and with SIGTTIN ignored. A shell then
# waits for the foreground for ever.
is_deaf_to_terminal() {
  [ -n "$pty" ] && [ -r /proc/self/status ] || return
  while read -r name mask; do [ "$name" != SigIgn: ] || break; done </proc/$$/status
  [ $((0x${mask#"${mask%??????}"} & 0x100000)) != 0 ]
}

wants_job_control=$pty
# terminal is script or channel, by what has brought the terminal, or detached once it is left.
if [ "${1-}" = elevated ]; then
  terminal=$2
  [ -z "$3" ] || export SSH_AUTH_SOCK="$3"
  login_owner=${SUDO_UID:+$SUDO_UID:$SUDO_GID}
  if is_deaf_to_terminal; then
    wants_job_control=''
    # shellcheck disable=SC2016 # The inner shell expands this.
    [ "$terminal" != script ] || exec env TFBOOT_PAYLOAD="$0" TFBOOT_SHELL="${SHELL-}" SHELL=/bin/sh \
      script -q -c 'exec sh "$TFBOOT_PAYLOAD" script '"$login_owner" /dev/null <>"$stage/keyboard" >"$stage/out"
  fi
else
  terminal=${1-} login_owner=${2-}
  if [ "$terminal" = script ]; then
    stty -echo cols 200 rows 50
    export SHELL="${TFBOOT_SHELL:-/bin/sh}"
    unset TFBOOT_PAYLOAD TFBOOT_SHELL
    [ -n "$pty" ] || exec >"$stage/out" 2>&1
  fi
  [ -z "$terminal" ] || { true >"$stage/on-terminal" && read_from_keeper; }
  elevate sh "$0" elevated "$terminal" "${SSH_AUTH_SOCK-}"
fi
setsid=
! command -v setsid >/dev/null || setsid=setsid
if [ "$terminal$pty" = channel ] && [ -n "$setsid" ]; then
  # Only sudo wanted this terminal, which ends with the connection. The second setsid forks, and
  # unlike & it leaves SIGINT alone.
  read_from_keeper
  setsid setsid sh "$0" elevated detached "${SSH_AUTH_SOCK-}" >"$stage/out" 2>&1 && exit 75
  exit 1
fi
