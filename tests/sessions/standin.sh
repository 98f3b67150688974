#!/bin/sh
# Stands in for a coding CLI. It notes how it was started, then does what act.sh in its folder says.
PATH=/usr/bin:/bin
note=starts/$(ls starts | wc -l | tr -d ' ')-$$
for argument; do
    printf '%s\036' "$argument"
    case $argument in --mcp-config=*) config=${argument#*=} ;; esac
done >".start-$$"
printf '\035' >>".start-$$"
awk 'BEGIN { for (name in ENVIRON) printf "%s=%s\036", name, ENVIRON[name] }' >>".start-$$"
mv ".start-$$" "$note"

setting() { sed -n "s/.*\"$1\": \"\\(.*\\)\".*/\\1/p" "$config"; }

# One request to the MCP server of --mcp-config. Prints the response.
request() {
    printf '%s\n' \
        '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"standin","version":"0"}}}' \
        '{"jsonrpc":"2.0","method":"notifications/initialized"}' \
        "{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"$1\",\"params\":$2}" |
        TM_AGENT_ID=$(setting TM_AGENT_ID) TM_AGENT_SOCKET=$(setting TM_AGENT_SOCKET) \
            "$(setting command)" mcp | tail -n 1
}
tools() { request tools/list '{}' >offered.json; }
call() { request tools/call "{\"name\":\"$1\",\"arguments\":$2}"; }

# Starts what is hard to end: a child, one that ignores TERM, and such an orphan in a session of its own.
brood() {
    echo $$ >pids.new
    sleep 600 &
    echo $! >>pids.new
    stubborn='trap "" TERM HUP INT; echo $$ >>pids.new; while :; do sleep 1; done'
    sh -c "$stubborn" &
    (setsid sh -c "$stubborn" &)
    until [ "$(wc -l <pids.new)" -eq 4 ]; do sleep 0.05; done
    mv pids.new pids
}

# Runs each line that is typed.
obey() {
    echo ready
    while read -r line; do eval "$line"; done
}

. ./act.sh
