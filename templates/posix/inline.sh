# The helpers that the rewritten text of `inline` calls. They are joined into one line, so that
# the shell's own messages keep the user's line numbers: hence a semicolon after every command.
# They must work under any of the user's options, such as -u, -C or another IFS.
# Set above: tfboot_name, the unguessable name of the note in the script's folder.
set -e;
tfboot_folder=${0%/*};
tfboot_stopped=;

# The script may have cleared the temp folder. Only a folder of our own will do.
tfboot_has_note() {
  [ -e "$tfboot_folder/$tfboot_name" ] || {
    { [ -O "$tfboot_folder" ] || mkdir -m 700 "$tfboot_folder"; } && true >|"$tfboot_folder/$tfboot_name";
  };
};

# Overwrites the note in place, which also works on a full disk.
tfboot_note() { tfboot_has_note && echo "$1" 1<>"$tfboot_folder/$tfboot_name"; };

tfboot_restore() { return "$tfboot_status"; };

# tfboot_at LINE PIPELINE LAST_ARGUMENT: notes where the script is, and clears a pipeline's record.
tfboot_at() {
  tfboot_status=$? tfboot_last=$3;
  tfboot_note "$1" && [ -n "$2" ] && true >|"$tfboot_folder/$tfboot_name.$$.$2";
  return "$tfboot_status";
};

# tfboot_excuse CODES: clears tfboot_code if it is one of the codes by which a question says no.
tfboot_excuse() {
  case " $1 " in *" $tfboot_code "* | *" any "*) [ -n "$tfboot_stopped" ] || tfboot_code=0;; esac;
};

# tfboot_ended PIPELINE POSITION CODES: records that a command of a pipeline has ended. This
# happens before its pipes close, so a reader is in the record before the writer that it cut off.
tfboot_ended() {
  tfboot_status=$?;
  tfboot_code=$tfboot_status;
  case $- in *e*) ;; *) return "$tfboot_status";; esac;
  tfboot_excuse "$3";
  # The codes of SIGPIPE in most shells, and in ksh93.
  case $tfboot_code in 141 | 269) tfboot_code=0;; esac;
  { tfboot_has_note && echo "$2:$tfboot_code" >>"$tfboot_folder/$tfboot_name.$$.$1"; } ||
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

# tfboot_check LINE PIPELINE CODES LAST_ARGUMENT: fails if the command before it has failed.
tfboot_check() {
  tfboot_status=$? tfboot_last=$4;
  tfboot_code=$tfboot_status;
  case $- in *e*) ;; *) return 0;; esac;
  tfboot_excuse "$3";
  [ -z "$2" ] || [ ! -e "$tfboot_folder/$tfboot_name.$$.$2" ] ||
    tfboot_find_failure <"$tfboot_folder/$tfboot_name.$$.$2";
  [ "$tfboot_code" != 0 ] || return 0;
  tfboot_stopped=yes;
  tfboot_note "$1 check";
  return "$tfboot_code";
};
