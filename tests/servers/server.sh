# An MCP server on stdio that misbehaves on request. checks/mcp-servers runs the official ones.
# $1 is how it treats discovery. It logs to `starts` and `requests` in its folder.
era=${1:-old}
echo $$ >>starts

answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
refuse() { printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"%s"}}\n' "$id" "$1"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
reads() { printf '{"name":"%s","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}},' "$@"; }

capabilities='"capabilities":{"tools":{"listChanged":true}}'
echo_tool='{"name":"echo","description":"Says it back","annotations":{"readOnlyHint":true},"inputSchema":{"type":"object","properties":{"count":{"type":"integer"},"text":{"type":"string"}}}}'
odd_tool='{"name":"odd","inputSchema":{"properties":{"count":{"type":"integer","minimum":"x"},"to":{"$ref":"#/gone"}},"required":["count"]}}'
grown=

while read -r line; do
  printf '%s\n' "$line" >>requests
  id=${line#*\"id\":}
  id=${id%%,*}
  case $line in
    *'"server/discover"'*)
      case $era in
        new) answer "{\"supportedVersions\":[\"2026-07-28\"],$capabilities}" ;;
        old | future) refuse 'Method not found' ;;
        brittle) exit 1 ;;
      esac ;;
    *'"initialize"'*)
      case $era in
        new) refuse 'No handshake' ;;
        future) answer '{"protocolVersion":"2099-01-01"}' ;;
        *) answer "{\"protocolVersion\":\"2025-03-26\",$capabilities}" ;;
      esac ;;
    *'"cursor":"more"'*)
      answer "{\"tools\":[$grown$odd_tool,{\"name\":\"write\"},{\"name\":\"crash\"},{\"name\":\"hang\"}]}" ;;
    *'"tools/list"'*)
      rm refuse-list 2>/dev/null && refuse Busy && continue
      answer "{\"nextCursor\":\"more\",\"tools\":[$(reads env fail grow image noisy pid ping spawn 'a b/c')$echo_tool]}" ;;
    *'"text":"canned"'*) answer "$(cat canned)" ;;
    *'"text":"deaf"'*) exec yes '{"jsonrpc":"2.0","id":"p","method":"ping"}' ;;
    *'"name":"echo"'* | *'"name":"odd"'*)
      args=${line#*\"arguments\":}
      answer "{\"content\":[{\"type\":\"text\",\"text\":\"again\"}],\"structuredContent\":${args%%\}*}}}" ;;
    *'"name":"env"'*) say "$(env | tr '\n' ' ')" ;;
    *'"name":"fail"'*) answer '{"isError":true,"content":[{"type":"text","text":"No such file"}]}' ;;
    *'"name":"image"'*)
      answer '{"content":[{"type":"text","text":"A dot"},{"type":"image","mimeType":"image/png","data":"UElYRUxT"}]}' ;;
    *'"name":"noisy"'*) printf 'Ready!\n50%%' && say heard ;;
    *'"name":"grow"'*)
      grown=$(reads added)
      echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}' && say grown ;;
    *'"name":"ping"'*)
      echo '{"jsonrpc":"2.0","id":"p","method":"ping"}'
      read -r pong && answer "{\"structuredContent\":$pong}" ;;
    *'"name":"spawn"'*)
      (trap '' TERM && exec sleep 600) >/dev/null 2>&1 &
      echo $! >>starts && say $! ;;
    *'"name":"crash"'*) echo "panic: bad key $KEY" >&2 && exit 3 ;;
    *'"name":"hang"'*)
      echo 'waiting for a lock' >&2
      trap '' TERM
      sleep 600 &
      echo $! >>starts && wait ;;
    *'"tools/call"'*) say $$ ;;
  esac
done
