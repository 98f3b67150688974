"""What a user of each CLI already has: a login, settings and instructions of their own."""

import json
from dataclasses import dataclass
from pathlib import Path

from mock_model import Call

OWN_RULE = "Always mention the lighthouse."
QUIET = {
    f"OPENCODE_DISABLE_{name}": "1"
    for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
}


@dataclass
class Cli:
    name: str
    # Below the user's home folder: what an account's `config_dir` stands in for.
    login_folder: str
    # The mock's model, as the user's own settings name it.
    own_model: str
    base_path: str
    # A phrase of its own system prompt.
    own_prompt: str
    shell_tool: str
    shell_argument: str
    allow_writes: str
    # Below the user's home folder.
    settings_file: str
    # How the user asks it one question.
    headless: list[str]

    def shell(self, command: str) -> Call:
        return Call(self.shell_tool, {self.shell_argument: command}, is_ours=False)


CLIS = [
    Cli(
        name="codex",
        login_folder=".codex",
        own_model="mock-1",
        base_path="/v1",
        own_prompt="Codex",
        shell_tool="exec_command",
        shell_argument="cmd",
        allow_writes="--sandbox=workspace-write",
        settings_file=".codex/config.toml",
        headless=["codex", "exec", "--skip-git-repo-check", "--model=mock-1", "Hello"],
    ),
    Cli(
        name="gemini-cli",
        login_folder=".",
        own_model="mock-1",
        base_path="",
        own_prompt="CLI agent",
        shell_tool="run_shell_command",
        shell_argument="command",
        allow_writes="--yolo",
        settings_file=".gemini/settings.json",
        headless=["gemini", "--skip-trust", "--yolo", "--model=mock-1", "--prompt=Hello"],
    ),
    Cli(
        name="opencode",
        login_folder=".local/share",
        own_model="own/mock-1",
        base_path="/v1",
        own_prompt="opencode",
        shell_tool="bash",
        shell_argument="command",
        allow_writes="--auto",
        settings_file=".config/opencode/opencode.json",
        headless=["opencode", "run", "--model=own/mock-1", "Hello"],
    ),
]

CODEX_SETTINGS = """\
model_provider = "own"
check_for_update_on_startup = false
sandbox_mode = "read-only"
# Codex notes this in its first terminal session, whoever starts it.
tui.screen_reader_detection_done = true
analytics.enabled = false
feedback.enabled = false
otel = {{exporter = "none", trace_exporter = "none", metrics_exporter = "none"}}

[features]
plugins = false
apps = false
remote_plugin = false
daemon_updates = false
in_app_updates = false

[model_providers.own]
name = "own"
base_url = "{url}/v1"
requires_openai_auth = true
"""

GEMINI_SETTINGS = """\
{
  // Comments are allowed here.
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false},
  "telemetry": {"enabled": false}
}
"""


def opencode_settings(url: str) -> str:
    model = {"reasoning": True, "variants": {"low": {"reasoningEffort": "low"}}}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}}
    settings = {
        # OpenCode adds this to a file that lacks it, whoever starts it.
        "$schema": "https://opencode.ai/config.json",
        "autoupdate": False,
        "share": "disabled",
        "permission": {"*": "ask"},
        "provider": {"own": {**provider, "models": {"mock-1": model}}},
    }
    return json.dumps(settings)


def plant(home: Path, url: str, key: str) -> dict[Path, bytes]:
    """Logs a user in to every CLI with `key`, at the mock. Gives the files as written."""
    texts = {
        ".codex/config.toml": CODEX_SETTINGS.format(url=url),
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": key}),
        ".codex/AGENTS.md": OWN_RULE,
        ".gemini/settings.json": GEMINI_SETTINGS,
        ".gemini/.env": f"GEMINI_API_KEY={key}\nGOOGLE_GEMINI_BASE_URL={url}\n",
        ".gemini/GEMINI.md": "@./rules.md\n",
        ".gemini/rules.md": OWN_RULE,
        ".config/opencode/opencode.json": opencode_settings(url),
        ".config/opencode/AGENTS.md": OWN_RULE,
        ".local/share/opencode/auth.json": json.dumps({"own": {"type": "api", "key": key}}),
    }
    files = {home / name: text.encode() for name, text in texts.items()}
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return files
