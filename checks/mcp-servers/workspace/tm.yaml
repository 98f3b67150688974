providers:
  mock: {kind: openai-chat, base_url: "{{ env.LOOPBACK }}/v1"}
presets:
  default: {provider: mock, model: scripted, stream: false}
mcp_servers:
  # Through npx, so that the server is a grandchild. It finds the package above the workspace.
  files: {command: npx, args: [--offline, --no, mcp-server-filesystem, data]}
  everything:
    command: "{{ env.SCRIPTS }}/node_modules/.bin/mcp-server-everything"
    args: [stdio]
    env: {GIVEN: "{{ secrets.WEATHER_TOKEN }}"}
  piped: {command: node, args: ["{{ env.SCRIPTS }}/modern.js"]}
  # So slow to start that it is sent the handshake too.
  slow: {command: sh, args: [-c, 'sleep 2; exec node "$0"', "{{ env.SCRIPTS }}/modern.js"]}
  remote: {url: "{{ env.LOOPBACK }}/mcp", headers: &login {Authorization: "Bearer {{ secrets.WEATHER_TOKEN }}"}}
  older: {url: "{{ env.LOOPBACK }}/mcp-sessions", headers: *login}
  browser:
    command: "{{ env.SCRIPTS }}/node_modules/.bin/playwright-mcp"
    args: [--headless, --isolated, --executable-path, "{{ env.CHROMIUM }}", --output-dir, .tm/browser,
           --config, browser.json, "{{ env.SANDBOX_FLAG }}"]
    timeout: 60s
