/** Sends a message, and shows the answer as it is written. */

import { send } from "./api.js";
import { all, make, one, parse, words } from "./dom.js";
import { rename } from "./navigation.js";

/** @typedef {{kind: string, text: string, tool?: string, html?: string, debugId?: string, stays?: boolean}} Progress */

/**
 * EventSource cannot POST.
 * @param {Response} response
 * @returns {AsyncGenerator<Progress>}
 */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const lines = (unread + read.value).split("\n");
    unread = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

export class Chat extends HTMLElement {
  /** @type {AbortController | null} */
  #running = null;

  connectedCallback() {
    const form = one("form", HTMLFormElement, this);
    this.#input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#running && this.#input.value.trim()) void this.#ask();
    });
    one("[name=stop]", HTMLElement, this).addEventListener("click", () => this.#running?.abort());
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  get #input() {
    return one("[name=input]", HTMLTextAreaElement, this);
  }

  get #scroller() {
    return one(".scroller", HTMLElement, this);
  }

  /** @param {AbortController | null} running */
  #setRunning(running) {
    this.#running = running;
    if (running) this.dataset.unsaved = "Leave before the answer has ended? It goes on, and will be among the agent's recent messages.";
    else delete this.dataset.unsaved;
    one("[name=stop]", HTMLElement, this).hidden = !running;
    one("[name=send]", HTMLElement, this).hidden = Boolean(running);
    if (running || document.activeElement === document.body) this.#input.focus();
  }

  /** A run goes on when its reader turns to another page. */
  async #ask() {
    const input = this.#input.value;
    const { agent, previous, user } = this.dataset;
    const dryRun = one("[name=dryRun]", HTMLInputElement, this).checked;
    const body = JSON.stringify({ input, dryRun, previousId: previous || undefined, userId: user || undefined });
    const exchange = make("article", "exchange", make("p", "said prose", input));
    exchange.ariaBusy = "true";
    one(".conversation", HTMLElement, this).append(exchange);
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#input.value = "";
    const running = new AbortController();
    this.#setRunning(running);
    try {
      await this.#follow(await send("POST", `/console/agents/${agent}/chat`, body, running.signal), exchange);
    } catch (error) {
      const isStop = error === running.signal.reason;
      for (const state of all(".state.running", exchange)) state.remove();
      this.#keepInView(() => exchange.append(isStop ? make("p", "hint", "Stopped.") : make("p", "notice bad", words(error))));
      exchange.ariaBusy = null;
    }
    // It did not join the conversation, so it is there to be sent again.
    if (this.dataset.previous === previous) this.#input.value ||= input;
    this.#setRunning(null);
  }

  /**
   * @param {Response} response
   * @param {HTMLElement} exchange
   */
  async #follow(response, exchange) {
    let debugId = "";
    try {
      for await (const event of events(response)) {
        if (event.kind === "started") debugId = event.debugId ?? "";
        else this.#keepInView(() => this.#show(event, exchange));
      }
    } catch (error) {
      if (!debugId) throw error;
    }
    if (!exchange.parentNode) return;
    // It was stopped or cut off, and the conversation must still learn what its tools did.
    const ending = debugId && (await send("GET", `/console/runs/${debugId}/aftermath`).then((it) => it.json(), () => null));
    if (!ending) throw new Error("The connection ended before the answer did. Look under Runs for what happened before you repeat it.");
    this.#keepInView(() => this.#show(ending, exchange));
  }

  /**
   * Follows the end, unless the reader has scrolled away from it.
   * @param {() => void} change
   */
  #keepInView(change) {
    const box = this.#scroller;
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    change();
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
  }

  /**
   * @param {Progress} event
   * @param {HTMLElement} exchange
   */
  #show({ kind, text, tool, html, debugId, stays }, exchange) {
    const last = exchange.lastElementChild;
    if (kind === "text") {
      if (last?.matches(".answer")) last.append(text);
      else exchange.append(make("p", "answer prose", text));
    } else if (kind === "notice") {
      if (last?.textContent !== text) exchange.append(make("p", "hint", text));
    } else if (kind === "toolStarted") {
      const step = document.importNode(one("template", HTMLTemplateElement, this).content, true);
      one("b", HTMLElement, step).textContent = tool ?? "";
      one(".gist", HTMLElement, step).textContent = text;
      exchange.append(step);
    } else if (kind === "toolFinished") {
      const open = all(".state.running", exchange).find((it) => it.parentElement?.querySelector("b")?.textContent === tool);
      open?.replaceWith(make("span", `state ${text}`, text === "success" ? "Done" : "Failed"));
    } else if (kind === "done") {
      exchange.replaceWith(parse(html ?? ""));
      if (!stays) return;
      this.dataset.previous = debugId;
      if (this.isConnected) rename(`?run=${debugId}`);
    } else {
      throw new Error(text);
    }
  }
}
