// A support agent on the Vercel AI SDK, with Responses or Anthropic Messages, and fetch.

/* global fetch */

import { argv, env, stdout } from "node:process";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount, streamText, tool } from "ai";
import { z } from "zod";

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function billing(path, options) {
  const response = await fetch(env.BILLING_URL + path, options);
  if (!response.ok) throw new Error(`Billing answered ${response.status}.`);
  return response.json();
}

const tools = {
  get_invoice: tool({
    description: "Look an invoice up.",
    inputSchema: z.object({ id: z.string() }),
    execute: ({ id }) => billing(`/invoices/${id}`),
  }),
  refund: tool({
    description: "Refund an invoice.",
    inputSchema: z.object({ id: z.string(), amount: z.number() }),
    execute: ({ id, amount }) =>
      billing("/refunds", {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify({ invoice: id, amount, reason: "requested" }),
      }),
  }),
};

const request = {
  model: env.PROVIDER === "anthropic" ? anthropic("claude-haiku-4-5") : openai("gpt-5-mini"),
  instructions: "You handle refunds. Answer briefly.",
  prompt: argv[2],
  tools,
  stopWhen: isStepCount(5),
};
const result = env.STREAM ? streamText(request) : await generateText(request);
stdout.write(`${await result.text}\n`);
