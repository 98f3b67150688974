// The official JavaScript client talks to an agent. `run` sets the variables.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

import OpenAI from "openai";

const image = readFileSync(process.env.IMAGE ?? "");
const client = new OpenAI();
const refunds = async () => (await fetch(`${process.env.MOCK_URL}/refunds`)).json();

/** @type {OpenAI.ChatCompletionMessageParam[]} */
const messages = [
  {
    role: "user",
    content: [
      { type: "text", text: "Look at this order." },
      { type: "image_url", image_url: { url: `data:image/png;base64,${image.toString("base64")}` } },
    ],
  },
];
const digest = createHash("sha256").update(image).digest("hex");
for (const next of ["And now?", "Thank you."]) {
  const secrets = { user_secrets: { SHOP_KEY: "key-of-ada-0123" } };
  const stream = client.chat.completions.stream({ model: "support", messages, user: "node", ...secrets });
  let pieces = 0;
  stream.on("content", () => (pieces += 1));
  const answer = await stream.finalMessage();
  assert.equal(answer.content, `I have the images [${digest}] and the results [{"owner":"ada"}].`);
  assert.ok(pieces > 5);
  messages.push(answer, { role: "user", content: next });
}

/**
 * The client tries again until the run has ended, however slow the machine is.
 * @param {string} content
 * @param {number} timeout
 */
function ask(content, timeout) {
  const options = { timeout, maxRetries: 20 };
  return client.chat.completions.create({ model: "support", messages: [{ role: "user", content }] }, options);
}

assert.equal((await ask("Refund it slowly", 1500)).choices[0].message.content, "It is refunded.");
assert.equal(await refunds(), 1);
await assert.rejects(ask("Refund it, and fail", 120_000), { status: 400, code: "failed", message: /made a write/ });
assert.equal(await refunds(), 1);

assert.deepEqual(
  (await client.models.list()).data.map((model) => model.id),
  ["support"],
);
await assert.rejects(client.models.retrieve("internal"), OpenAI.NotFoundError);
