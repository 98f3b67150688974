// The agent as a provider for promptfoo, which leaves the loop of model and tools to its user.
import process from "node:process";

const { fetch } = globalThis;
const getInvoice = {
  name: "getInvoice",
  description: "Get an invoice.",
  parameters: { type: "object", properties: { id: { type: "string" } }, required: ["id"] },
};

/** @typedef {{content: string, tool_calls?: {id: string, function: {arguments: string}}[]}} Message */

/**
 * @param {object[]} messages
 * @returns {Promise<Message>}
 */
async function complete(messages) {
  const response = await fetch(`${process.env.MOCK_URL}/v1/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: "instant", messages, tools: [{ type: "function", function: getInvoice }] }),
  });
  return /** @type {{choices: {message: Message}[]}} */ (await response.json()).choices[0].message;
}

export default class Clerk {
  id() {
    return "clerk";
  }

  /** @param {string} prompt */
  async callApi(prompt) {
    /** @type {object[]} */
    const messages = [
      { role: "system", content: "You answer questions about invoices." },
      { role: "user", content: prompt },
    ];
    for (;;) {
      const message = await complete(messages);
      if (!message.tool_calls) return { output: message.content };
      messages.push(message);
      for (const call of message.tool_calls) {
        const response = await fetch(`${process.env.MOCK_URL}/invoices/${JSON.parse(call.function.arguments).id}`);
        messages.push({ role: "tool", tool_call_id: call.id, content: await response.text() });
      }
    }
  }
}
