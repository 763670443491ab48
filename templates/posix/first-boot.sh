# Waits for cloud-init, which may hold the package manager's lock.
# Set above: limit, in seconds.
cloud-init status --wait >/dev/null 2>&1 &
waiting=$!
(
  while [ "$limit" -gt 0 ]; do
    sleep 1
    kill -0 "$waiting" || exit
    limit=$((limit - 1))
  done
  kill -KILL "$waiting"
) >/dev/null 2>&1 &
wait "$waiting" 2>/dev/null
status=$?
# SIGKILL is ours. Another signal is that of a shutdown, after which the wait goes on.
exit $((status == 137 || status == 265 ? 128 : status))
