# shellcheck disable=SC2034,SC2154 # It shares variables with the check that sources it.
# `tm serve` for a check, sourced after checks/common.sh.
# The servers end with the check. A check that sets its own EXIT trap calls `stop_servers` in it.

servers=()
stop_servers() {
  if ((${#servers[@]})); then
    kill "${servers[@]}" 2>/dev/null || true
    wait "${servers[@]}" || true
  fi
  servers=()
}
trap 'stop_servers; finish' EXIT

# As `start_server`, which keeps one server only. The log is $scratch/NAME.log.
start_named() {
  local name=$1
  shift
  start_server "$@"
  mv "$scratch/server.log" "$scratch/$name.log"
  servers+=("$server")
  server=
}

# Serves a workspace, with any further arguments as variables. Sets `tm_url`, and an admin's `tm_token`.
start_tm() {
  local folder=$1
  shift
  tm_token=$("${clean_env[@]}" "$@" "$binaries/tm" -C "$folder" token create check --role admin --json |
    grep -oP '"token": ?"\K[^"]+')
  start_named tm 'Listening on \K\S+' "$@" "$binaries/tm" -C "$folder" serve --listen 127.0.0.1:0
  tm_url=$address
}

# Copies the workspace of checks/mcp to a folder, and starts the mock that is its API and its model.
start_mock() {
  start_named mock 'listening on \K\S+' node checks/mcp/mock.js
  cp -r checks/mcp/workspace "$1"
  echo "MOCK_URL=$address" >"$1/.env"
}
