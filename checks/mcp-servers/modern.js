// A server on the official 2.x SDK. Run by itself, it speaks only 2026-07-28, on stdio.
import process from "node:process";
import { fileURLToPath } from "node:url";
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

/** @param {string} era The one that the SDK chose for the client. */
export function makeServer(era) {
  const server = new McpServer({ name: "weather", version: "1.0.0" });
  server.registerTool(
    "forecast",
    {
      description: "The weather in a city",
      inputSchema: z.object({ city: z.string().meta({ "x-mcp-header": "City" }), days: z.number().int() }),
      outputSchema: z.object({ city: z.string(), days: z.number(), era: z.string() }),
      annotations: { readOnlyHint: true },
    },
    ({ city, days }) => {
      if (days > 7) {
        return { isError: true, content: [{ type: "text", text: "Too far ahead" }] };
      }
      return { structuredContent: { city, days, era }, content: [{ type: "text", text: "Rain" }] };
    },
  );
  return server;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  serveStdio(({ era }) => makeServer(era), { legacy: "reject" });
}
