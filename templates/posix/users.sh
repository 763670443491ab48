# Runs a command as another user. The runner is root.

find_account() {
  getent passwd "$1" || id -P "$1" || {
    while IFS= read -r entry; do case $entry in "$1":*) emit "$entry" && return ;; esac; done </etc/passwd
    return 1
  }
} 2>/dev/null

# The staging folder is closed to the user, who gets a folder apart from it.
make_user_folder() {
  command -v find >/dev/null || fail_because "run_as needs the program find, which the host lacks."
  for parent in "${stage%/*}" /tmp /var/tmp /run; do
    is_open_to_all "$parent" && mkdir -m 700 "$parent/tfboot-$id.user" 2>/dev/null || continue
    user_folder=$parent/tfboot-$id.user
    return 0
  done
  fail_because "There is no temp folder that the user of run_as can enter."
}

# The step's own variables come last, and so win.
variables_of_user() {
  unset MAIL TMPDIR XDG_RUNTIME_DIR SSH_AUTH_SOCK SUDO_COMMAND SUDO_USER SUDO_UID SUDO_GID SUDO_HOME
  export HOME="$home" USER="$user" LOGNAME="$user" TFBOOT_SCRATCH="$user_folder/scratch"
  export TFBOOT_START="$user_folder/start" TFBOOT_FOLDER="$start_folder"
  "$step_variables"
}

# write_start INTERPRETER SCRIPT: the file "started" proves that the exit code is the script's own.
# shellcheck disable=SC2016 # The user's shell expands these.
write_start() {
  case $directory in
  '') start_folder=$home enter='cd "$TFBOOT_FOLDER" 2>/dev/null || cd /' ;;
  /*) start_folder=$directory enter='cd "$TFBOOT_FOLDER"' ;;
  *) start_folder=$home/$directory enter='cd "$TFBOOT_FOLDER"' ;;
  esac
  text "$user_folder/start" "$enter"' || exit
    unset TFBOOT_START TFBOOT_FOLDER
    true >"${0%/*}/started" && exec '"$1"' "${0%/*}/'"$2\"$newline"
}

# launch_as USER OUTPUT PROGRAM INTERPRETER SCRIPT: like launch. INTERPRETER is quoted words, and
# SCRIPT is a name in the staging folder.
launch_as() {
  account=$(find_account "$1") || fail_because "The user of run_as does not exist on the host."
  user=${account%%:*} home=${account%:*} numbers=${account#*:*:}
  home=${home##*:} user_id=${numbers%%:*} numbers=${numbers#*:}
  group_id=${numbers%%:*}
  make_user_folder
  write_start "$4" "$5"
  mkdir "$user_folder/scratch" && cp "$stage/$5" "$note" "$user_folder" || fail
  # Once the folder is the user's, root opens nothing in it.
  exec 5<"$user_folder/${note##*/}"
  chown "$user_id:$group_id" "$user_folder"/* "$user_folder" || fail
  # /dev/stderr leads here, and nothing else can, since the staging folder is private.
  chmod a+w "$stage/out" "$stage/relay" 2>/dev/null
  [ ! -t 1 ] || chown "$user_id" /dev/fd/1 2>/dev/null

  # Unlike su, setpriv does not stay in between, where it would cut a stopped step's time short.
  if setpriv --reuid 0 true 2>/dev/null; then
    set -- "$2" "$3" "$(command -v setpriv)" --reuid "$user_id" --regid "$group_id" \
      --groups "$(id -G "$user" | tr ' ' ,)" /bin/sh "$user_folder/start"
  else
    command -v su >/dev/null || fail_because "run_as needs setpriv or su, and the host has neither."
    # shellcheck disable=SC2016 # The user's shell expands this.
    set -- "$2" "$3" /usr/bin/env SHELL=/bin/sh "$(command -v su)" -m "$user" -c 'exec /bin/sh "$TFBOOT_START"'
  fi
  step_variables=$variables variables=variables_of_user step_directory=$directory directory=''
  launch "$@" 5<&-
  status=$?
  variables=$step_variables directory=$step_directory
  if [ -z "$unstarted" ] && [ -e "$user_folder/start" ] && [ ! -e "$user_folder/started" ]; then
    fail_because "The command could not be started as the user of run_as${directory:+, who must be able to enter working_directory}."
  fi
  read -r line flags <&5
  exec 5<&-
  case $line in '' | *[!0-9]*) ;; *) echo "$line $flags" 1<>"$note" ;; esac
  rm -rf "$user_folder" || say leftover "$user_folder"
  user_folder=''
  return "$status"
}
