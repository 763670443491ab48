# Writes stdin into the payload, beside other channels that do the same.
# Set above: stage, is_gzipped, and the block of 64 KiB at which to start.
# Without gzip this fails, and the payload is sent again as it is.
umask 077
if [ -n "$is_gzipped" ]; then set -- gzip -dc; else set -- cat; fi
exec 3<&0 1<>"$stage/lanes"
dd bs=65536 seek="$block" conv=notrunc </dev/null 2>/dev/null || exit 1
"$@" <&3 &
# A later session sends this signal, and then asks how far each lane has got.
trap 'kill $!' USR1
wait $!
status=$?
read -r _ end 2>/dev/null <"/proc/$$/fdinfo/1" && true 3>"$stage/stored-$((block * 65536))-$end"
exit "$status"
