// A scripted model in four formats, and a billing API over HTTP and HTTPS, on loopback.
// Takes a folder that has server.pem and server.key, and appends each request to requests.log in it.

import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { argv, env, stdout } from "node:process";
import { text } from "node:stream/consumers";
import { URL } from "node:url";

/**
 * @typedef {Record<string, any>} Json
 * @typedef {{name: string, args: Json} | {name?: undefined, text: string}} Turn
 * @typedef {{whole: Json, events: (Json | string)[]}} Reply
 */

const folder = argv[2];

/** @param {string} line */
const log = (line) => appendFileSync(`${folder}/requests.log`, `${line}\n`);

/** Like a real provider's ids and signatures, these are new in each reply, and must come back unchanged. */
const issued = new Set();

/** @param {string} prefix */
function issue(prefix) {
  const id = `${prefix}_${randomUUID().replaceAll("-", "")}`;
  issued.add(id);
  return id;
}

/** @param {string} id */
function recognise(id) {
  if (!issued.has(id)) throw new Error(`No reply had ${id}.`);
}

/**
 * Reads the invoice, refunds the amount that the API gave, and answers.
 *
 * @param {unknown[]} results The tools' results so far.
 * @returns {Turn}
 */
function nextTurn(results) {
  if (!results.length) return { name: "get_invoice", args: { id: "INV-7" } };
  const amount = Number(JSON.stringify(results[0]).match(/amount\W+(\d+)/)?.[1]);
  if (!amount) throw new Error(`This is no invoice: ${JSON.stringify(results[0])}`);
  if (results.length === 1) return { name: "refund", args: { id: "INV-7", amount } };
  return { text: `Refunded ${amount} € for INV-7.` };
}

/** @param {string} whole */
const halves = (whole) => [whole.slice(0, whole.length / 2), whole.slice(whole.length / 2)];

/**
 * @param {{model: string, messages: Json[]}} request
 * @returns {Reply}
 */
function chat({ model, messages }) {
  const results = messages.filter(({ role }) => role === "tool");
  for (const result of results) recognise(result.tool_call_id);
  const turn = nextTurn(results);
  const head = { id: issue("chatcmpl"), created: Math.floor(Date.now() / 1000), model };
  const usage = { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 };
  const finish_reason = turn.name === undefined ? "stop" : "tool_calls";
  let message, deltas;
  if (turn.name === undefined) {
    message = { role: "assistant", content: turn.text };
    deltas = [{ role: "assistant" }, ...halves(turn.text).map((content) => ({ content }))];
  } else {
    const { name } = turn;
    const args = JSON.stringify(turn.args);
    const call = { id: issue("call"), type: "function" };
    message = { role: "assistant", content: null, tool_calls: [{ ...call, function: { name, arguments: args } }] };
    deltas = [
      { role: "assistant", tool_calls: [{ index: 0, ...call, function: { name, arguments: "" } }] },
      ...halves(args).map((half) => ({ tool_calls: [{ index: 0, function: { arguments: half } }] })),
    ];
  }
  const chunk = { ...head, object: "chat.completion.chunk" };
  return {
    whole: { ...head, object: "chat.completion", choices: [{ index: 0, message, finish_reason }], usage },
    events: [
      ...deltas.map((delta) => ({ ...chunk, choices: [{ index: 0, delta, finish_reason: null }] })),
      { ...chunk, choices: [{ index: 0, delta: {}, finish_reason }] },
      { ...chunk, choices: [], usage },
      "[DONE]",
    ],
  };
}

/**
 * @param {{model: string, input: Json[]}} request
 * @returns {Reply}
 */
function responses({ model, input }) {
  for (const { type, id, call_id } of input) {
    if (type === "item_reference") log("model item_reference");
    if (id ?? call_id) recognise(id ?? call_id);
  }
  const turn = nextTurn(input.filter(({ type }) => type === "function_call_output"));
  const reasoning = { type: "reasoning", id: issue("rs"), summary: [], encrypted_content: issue("opaque") };
  const id = issue(turn.name === undefined ? "msg" : "fc");
  const at = { item_id: id, output_index: 1 };
  let item, start, deltas;
  if (turn.name === undefined) {
    const part = { type: "output_text", text: turn.text, annotations: [] };
    item = { type: "message", id, status: "completed", role: "assistant", content: [part] };
    start = { content: [] };
    deltas = [
      { type: "response.content_part.added", ...at, content_index: 0, part: { ...part, text: "" } },
      ...halves(turn.text).map((delta) => ({ type: "response.output_text.delta", ...at, content_index: 0, delta })),
      { type: "response.content_part.done", ...at, content_index: 0, part },
    ];
  } else {
    const args = JSON.stringify(turn.args);
    item = { type: "function_call", id, status: "completed", call_id: issue("call"), name: turn.name, arguments: args };
    start = { arguments: "" };
    deltas = halves(args).map((delta) => ({ type: "response.function_call_arguments.delta", ...at, delta }));
  }
  const head = { id: issue("resp"), object: "response", created_at: Math.floor(Date.now() / 1000), model };
  const usage = {
    input_tokens: 100,
    input_tokens_details: { cached_tokens: 0 },
    output_tokens: 10,
    output_tokens_details: { reasoning_tokens: 4 },
    total_tokens: 110,
  };
  const whole = { ...head, status: "completed", output: [reasoning, item], usage };
  const events = [
    { type: "response.created", response: { ...head, status: "in_progress", output: [] } },
    { type: "response.output_item.added", output_index: 0, item: reasoning },
    { type: "response.output_item.done", output_index: 0, item: reasoning },
    { type: "response.output_item.added", output_index: 1, item: { ...item, ...start, status: "in_progress" } },
    ...deltas,
    { type: "response.output_item.done", output_index: 1, item },
    { type: "response.completed", response: whole },
  ];
  return { whole, events: events.map((event, sequence_number) => ({ ...event, sequence_number })) };
}

/**
 * @param {{model: string, messages: Json[]}} request
 * @returns {Reply}
 */
function anthropic({ model, messages }) {
  const blocks = messages.flatMap(({ content }) => content);
  for (const { signature, tool_use_id } of blocks) if (signature ?? tool_use_id) recognise(signature ?? tool_use_id);
  const turn = nextTurn(blocks.filter(({ type }) => type === "tool_result"));
  const [thinking, signature] = ["One step at a time.", issue("signature")];
  let block, start, deltas;
  if (turn.name === undefined) {
    block = { type: "text", text: turn.text };
    start = { text: "" };
    deltas = halves(turn.text).map((half) => ({ type: "text_delta", text: half }));
  } else {
    block = { type: "tool_use", id: issue("toolu"), name: turn.name, input: turn.args };
    start = { input: {} };
    deltas = halves(JSON.stringify(turn.args)).map((half) => ({ type: "input_json_delta", partial_json: half }));
  }
  const head = { id: issue("msg"), type: "message", role: "assistant", model };
  const stop = { stop_reason: turn.name === undefined ? "end_turn" : "tool_use", stop_sequence: null };
  const usage = { input_tokens: 100, output_tokens: 10 };
  return {
    whole: { ...head, content: [{ type: "thinking", thinking, signature }, block], ...stop, usage },
    events: [
      { type: "message_start", message: { ...head, content: [], usage: { ...usage, output_tokens: 1 } } },
      { type: "content_block_start", index: 0, content_block: { type: "thinking", thinking: "", signature: "" } },
      { type: "content_block_delta", index: 0, delta: { type: "thinking_delta", thinking } },
      { type: "content_block_delta", index: 0, delta: { type: "signature_delta", signature } },
      { type: "content_block_stop", index: 0 },
      { type: "content_block_start", index: 1, content_block: { ...block, ...start } },
      ...deltas.map((delta) => ({ type: "content_block_delta", index: 1, delta })),
      { type: "content_block_stop", index: 1 },
      { type: "message_delta", delta: stop, usage: { output_tokens: 10 } },
      { type: "message_stop" },
    ],
  };
}

/**
 * @param {{contents: Json[]}} request
 * @returns {Reply}
 */
function gemini({ contents }) {
  const parts = contents.flatMap((content) => content.parts);
  for (const part of parts) if (part.functionCall) recognise(Buffer.from(part.thoughtSignature, "base64").toString());
  const turn = nextTurn(parts.filter((part) => part.functionResponse));
  const head = { responseId: issue("response"), modelVersion: "gemini-3.5-flash-lite" };
  const usageMetadata = { promptTokenCount: 100, candidatesTokenCount: 10, totalTokenCount: 110 };
  /** @type {(part: Json, finishReason?: string) => Json} */
  const reply = (part, finishReason) => ({
    ...head,
    candidates: [{ index: 0, content: { role: "model", parts: [part] }, finishReason }],
    usageMetadata,
  });
  if (turn.name === undefined) {
    const [first, second] = halves(turn.text);
    return { whole: reply(turn, "STOP"), events: [reply({ text: first }), reply({ text: second }, "STOP")] };
  }
  const thoughtSignature = Buffer.from(issue("thought")).toString("base64");
  const whole = reply({ functionCall: turn, thoughtSignature }, "STOP");
  return { whole, events: [whole] };
}

/** @type {[path: RegExp, key: string | undefined, answer: (request: any) => Reply][]} */
const formats = [
  [/^\/v1\/chat\/completions$/, env.OPENAI_API_KEY, chat],
  [/^\/v1\/responses$/, env.OPENAI_API_KEY, responses],
  [/^\/v1\/messages$/, env.ANTHROPIC_API_KEY, anthropic],
  [/^\/v1beta\/models\/[\w.-]+:(g|streamG)enerateContent$/, env.GEMINI_API_KEY, gemini],
];

/**
 * @param {http.ServerResponse} response
 * @param {number} status
 * @param {Json} body
 */
function send(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

/** @type {http.RequestListener} */
async function model(request, response) {
  /** @type {(status: number, message: string) => void} */
  const refuse = (status, message) => {
    log(`model refused: ${message}`);
    send(response, status, { error: { message } });
  };
  const { pathname } = new URL(request.url ?? "", "http://localhost");
  const format = formats.find(([path]) => path.test(pathname));
  if (!format) return refuse(404, `There is no ${pathname}.`);
  const [, key, answer] = format;
  // Anthropic's clients differ in the header that they use. A stand-in beside the real key is refused too.
  const { authorization, "x-api-key": apiKey, "x-goog-api-key": googleKey } = request.headers;
  const given = [authorization?.replace("Bearer ", ""), apiKey, googleKey].filter(Boolean);
  if (!given.length || given.some((each) => each !== key)) return refuse(401, "The key is missing or wrong.");
  try {
    const body = JSON.parse(await text(request));
    const { whole, events } = answer(body);
    const streamed = body.stream || pathname.includes(":stream");
    log(`model ${answer.name} ${streamed ? "streamed" : "whole"}`);
    if (!streamed) return send(response, 200, whole);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of events) {
      if (typeof event === "string") response.write(`data: ${event}\n\n`);
      else response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  } catch (error) {
    refuse(400, String(error));
  }
}

/**
 * @param {string} way The listener's name in the log.
 * @param {string} [token] What it demands, if anything.
 * @returns {http.RequestListener}
 */
function billing(way, token) {
  return ({ method, url, headers }, response) => {
    const route = `${method} ${url}`;
    log(`billing ${way} ${route}`);
    if (token && headers.authorization !== `Bearer ${token}`) send(response, 401, { error: "wrong token" });
    else if (route === "GET /invoices/INV-7") send(response, 200, { id: "INV-7", status: "paid", amount: 120 });
    else if (route === "POST /refunds") send(response, 201, { id: "REF-1" });
    else send(response, 404, { error: "not found" });
  };
}

/** @param {import("node:net").Server} server */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

const certificate = { cert: readFileSync(`${folder}/server.pem`), key: readFileSync(`${folder}/server.key`) };
const addresses = [
  `MODEL_URL=http://127.0.0.1:${await listen(http.createServer(model))}`,
  `SERVICE_URL=http://127.0.0.1:${await listen(http.createServer(billing("service", env.BILLING_TOKEN)))}`,
  `PLAIN_URL=http://127.0.0.1:${await listen(http.createServer(billing("http")))}`,
  `SECURE_URL=https://localhost:${await listen(https.createServer(certificate, billing("https")))}`,
];
stdout.write(`listening on ${addresses.join(" ")}\n`);
