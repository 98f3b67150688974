// A judge for Stripe, whose nested forms Prism cannot read: qs decodes a request, and Ajv
// validates it against the document's own schemas.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Ajv } from "ajv";
import qs from "qs";
import { parse } from "yaml";

/* global Response */

const ajv = new Ajv({ strict: false, coerceTypes: true, validateFormats: false, validateSchema: false });

/**
 * @param {{name: string, in: string, required?: boolean, schema: object}[]} parameters
 */
function querySchema(parameters) {
  const own = parameters.filter((it) => it.in === "query");
  return {
    properties: Object.fromEntries(own.map((it) => [it.name, it.schema])),
    required: own.filter((it) => it.required).map((it) => it.name),
    additionalProperties: false,
  };
}

/**
 * Why the document does not allow the request, if it does not.
 * @param {Record<string, any>} paths
 * @param {import("node:http").IncomingMessage} request
 */
async function objection(paths, request) {
  const [path, query = ""] = (request.url ?? "").split("?");
  const fits = (/** @type {string} */ template) => new RegExp(`^${template.replace(/\{\w+\}/g, "[^/]+")}$`).test(path);
  const operation = (paths[path] ?? paths[Object.keys(paths).find(fits) ?? ""])?.[request.method?.toLowerCase() ?? ""];
  if (!operation) return "no such operation";
  if (!request.headers.authorization?.startsWith("Bearer ")) return "no credentials";
  const type = request.headers["content-type"] ?? "application/x-www-form-urlencoded";
  const media = operation.requestBody.content[type.split(";")[0]];
  if (!media) return `it takes no ${type}`;
  const bytes = await buffer(request);
  const form = await new Response(new Uint8Array(bytes), { headers: { "content-type": type } }).formData();
  const pairs = [...form].map((pair) => pair.map((it) => encodeURIComponent(String(it))).join("="));
  for (const [schema, text] of [[querySchema(operation.parameters ?? []), query], [media.schema, pairs.join("&")]]) {
    if (!ajv.validate(schema, qs.parse(text, { depth: 20 }))) return ajv.errorsText();
  }
}

/** @param {string} file */
export async function startBracketJudge(file) {
  const { paths } = parse(readFileSync(file, "utf8"), { maxAliasCount: -1, uniqueKeys: false });
  const server = createServer(async (request, response) => {
    const reason = await objection(paths, request);
    response.writeHead(reason ? 422 : 200).end(reason);
  });
  // While this process is busy, the timer for idle connections would close one with a request waiting.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, stop: () => server.close() };
}
