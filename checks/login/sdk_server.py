"""An MCP server on the official SDK, which is its own authorization server.

The SDK checks clients, PKCE, scopes and the resource. This only keeps its records.
"""

import secrets
import socket
import time

import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

Client = OAuthClientInformationFull


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    def __init__(self) -> None:
        self.clients: dict[str, Client] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access_tokens: dict[str, AccessToken] = {}
        self.refresh_tokens: dict[str, RefreshToken] = {}
        self.counts = {"refreshes": 0, "revocations": 0}

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: Client) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 60,
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        return self.codes.pop(authorization_code, None)

    def issue(self, grant: AuthorizationCode | RefreshToken, life: int) -> OAuthToken:
        access, refresh = secrets.token_hex(), secrets.token_hex()
        fields = grant.model_dump(include={"client_id", "scopes", "resource"})
        expires_at = int(time.time()) + life + 1
        self.access_tokens[access] = AccessToken(token=access, expires_at=expires_at, **fields)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, **fields)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=life)

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self.issue(authorization_code, life=1)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        return self.refresh_tokens.pop(refresh_token, None)

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        self.counts["refreshes"] += 1
        return self.issue(refresh_token, life=3600)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access_tokens.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.counts["revocations"] += 1


listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
provider = Provider()
settings = {
    "issuer_url": origin,
    "resource_server_url": f"{origin}/mcp",
    "validate_token_resource": True,
    "required_scopes": ["notes"],
    "client_registration_options": {"enabled": True, "valid_scopes": ["notes"]},
    "revocation_options": {"enabled": True},
}
server = MCPServer(auth_server_provider=provider, auth=AuthSettings.model_validate(settings))


@server.tool()
def counts() -> dict[str, int]:
    return provider.counts


@server.tool()
def end_access_tokens() -> int:
    ended = len(provider.access_tokens)
    provider.access_tokens.clear()
    return ended


@server.tool()
def register(redirect_uri: str, method: str) -> str:
    """Registers a client beforehand, as an admin would."""
    fields = {
        "client_id": method,
        "client_secret": "made-up-secret",
        "redirect_uris": [redirect_uri],
        "token_endpoint_auth_method": method,
        "scope": "notes",
    }
    provider.clients[method] = Client.model_validate(fields)
    return method


@server.resource("note://{name}")
def note(name: str) -> str:
    return f"A note on {name}"


@server.prompt()
def greet(who: str) -> str:
    return f"Greet {who}"


print(f"listening on {origin}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
