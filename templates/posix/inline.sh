# The helpers that the rewritten text of `inline` calls. They are joined into one line, so that
# the shell's own messages keep the user's line numbers: hence a semicolon after every command.
# They must work under any of the user's options, such as -u, -C or another IFS.
# Set above: tfboot_name, the unguessable name of the note in the script's folder.
set -e;
tfboot_folder=${0%/*};

# tfboot_call HELPER ARGUMENT...: under the user's -a, our variables would be exported.
tfboot_call() {
  case $- in *a*) set +a; if "$@"; then set -a; return 0; else set -- "$?"; set -a; return "$1"; fi;; esac;
  "$@";
};

# The script may have cleared the temp folder. Only a folder of our own will do.
tfboot_has_note() {
  [ -e "$tfboot_folder/$tfboot_name" ] || {
    { [ -O "$tfboot_folder" ] || mkdir -m 700 "$tfboot_folder"; } && true >|"$tfboot_folder/$tfboot_name";
  };
};

# Overwrites the note in place, which also works on a full disk.
tfboot_note() { tfboot_has_note && echo "$1" 1<>"$tfboot_folder/$tfboot_name"; };

tfboot_restore() { return "$tfboot_status"; };

# tfboot_at STATUS LINE PIPELINE LAST_ARGUMENT [GROUP CODES]: notes where the script is, and clears a
# pipeline's record. In a group that may end with a question, it also notes the codes that would mean no.
tfboot_at() {
  tfboot_status=$1 tfboot_last=$4 tfboot_group=${5:+$tfboot_folder/$tfboot_name.$$.$5};
  tfboot_note "$2" && [ -n "$3" ] && true >|"$tfboot_folder/$tfboot_name.$$.$3";
  [ -z "$tfboot_group" ] || echo "$6" >|"$tfboot_group";
  return "$tfboot_status";
};

# tfboot_excuse CODES: clears tfboot_code if it is one of the codes by which a question says no.
# A group's name stands for the codes of the last command that it began.
tfboot_excuse() {
  tfboot_codes=$1;
  case $1 in group*) [ ! -e "$tfboot_folder/$tfboot_name.$$.$1" ] ||
    read -r tfboot_codes <"$tfboot_folder/$tfboot_name.$$.$1";; esac;
  case " $tfboot_codes " in *" $tfboot_code "* | *" any "*) tfboot_code=0;; esac;
};

# tfboot_ended STATUS PIPELINE POSITION CODES: records that a command of a pipeline has ended. This
# happens before its pipes close, so a reader is in the record before the writer that it cut off.
tfboot_ended() {
  tfboot_status=$1 tfboot_code=$1;
  case $- in *e*) ;; *) return "$tfboot_status";; esac;
  tfboot_excuse "$4";
  # The codes of SIGPIPE in most shells, and in ksh93.
  case $tfboot_code in 141 | 269) tfboot_code=0;; esac;
  { tfboot_has_note && echo "$3:$tfboot_code" >>"$tfboot_folder/$tfboot_name.$$.$2"; } ||
    [ "$tfboot_code" = 0 ] || kill -s USR2 $$;
  return "$tfboot_status";
};

# Finds the first command in a record that failed while all of its readers were still running.
tfboot_find_failure() {
  tfboot_reader=0;
  while IFS=: read -r tfboot_position tfboot_found; do
    [ "$tfboot_position" -gt "$tfboot_reader" ] || continue;
    tfboot_reader=$tfboot_position;
    [ "$tfboot_found" = 0 ] || { tfboot_code=$tfboot_found; break; };
  done;
};

# tfboot_check STATUS LINE PIPELINE CODES LAST_ARGUMENT: fails if the command before it has failed.
tfboot_check() {
  tfboot_status=$1 tfboot_code=$1 tfboot_last=$5;
  case $- in *e*) ;; *) return 0;; esac;
  tfboot_excuse "$4";
  [ -z "$3" ] || [ ! -e "$tfboot_folder/$tfboot_name.$$.$3" ] ||
    tfboot_find_failure <"$tfboot_folder/$tfboot_name.$$.$3";
  [ "$tfboot_code" != 0 ] || return 0;
  [ -z "$tfboot_group" ] || echo >|"$tfboot_group";
  tfboot_note "$2 check";
  return "$tfboot_code";
};
