/** Sends a message, and shows the answer as it is written. */

import { begin, earlierReply, submit, withKey } from "./api.js";
import { Attachments } from "./attachments.js";
import { all, make, one, parse, toast, words } from "./dom.js";
import { draft, keepDraft } from "./drafts.js";
import { isDryRun } from "./guards.js";
import { go, main, rename, renew } from "./navigation.js";
import { swap } from "./swap.js";

/** @typedef {{html?: string, text?: string, notice?: string, debugId?: string, error?: string, isRepeat?: boolean, try?: number}} Progress */
/** @typedef {{key?: string, tries?: string[]}} Unconfirmed A message that is not known to have arrived, as it was at each try. */

/**
 * EventSource cannot POST. A request that the server has had before gets one plain reply.
 * @param {Response} response
 * @returns {AsyncGenerator<Progress>}
 */
async function* events(response) {
  if (response.headers.get("content-type") === "application/json") return yield await response.json();
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const lines = (unread + read.value).split("\n");
    unread = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

export class Chat extends HTMLElement {
  /** Ends the stream, and not the run, when the reader turns to another page. */
  #leaving = new AbortController();
  /** @type {Unconfirmed} */
  #attempt = {};
  /** @type {Attachments | undefined} */
  #attachments;

  connectedCallback() {
    const attachments = (this.#attachments = new Attachments(one(".composer", HTMLElement, this)));
    const kept = draft(this.#draftName);
    this.#attempt = kept?.attempt ?? {};
    this.#input.value ||= [kept?.isSending && this.#attempt.tries?.at(-1), kept?.text].filter(Boolean).join("\n");
    this.#input.addEventListener("input", () => this.#keep());
    this.#input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!event.repeat) one("[name=send]", HTMLElement, this).click();
    });
    this.addEventListener("submit", async (event) => {
      event.preventDefault();
      await attachments.ready;
      if (!this.#running && (this.#input.value.trim() || attachments.count)) void this.#ask();
    });
    one("[name=stop]", HTMLElement, this).addEventListener("click", () => this.#stop().catch((error) => toast(words(error))));
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    if (this.#attempt.key) earlierReply(this.#attempt.key).then((reply) => (reply.isRepeat ? this.#rejoin(reply) : undefined), () => {});
  }

  disconnectedCallback() {
    this.#leaving.abort();
  }

  get #draftName() {
    return `chat:${this.dataset.agent}`;
  }

  get #input() {
    return one("[name=input]", HTMLTextAreaElement, this);
  }

  get #scroller() {
    return one(".scroller", HTMLElement, this);
  }

  get #running() {
    return all(".exchange[aria-busy]", this).at(0);
  }

  #keep() {
    keepDraft(this.#draftName, { text: this.#input.value, attempt: this.#attempt, isSending: Boolean(this.#running) });
  }

  async #stop() {
    const { error } = await submit(`/console/stop/${this.#running?.dataset.run}`, "{}", {});
    if (error) toast(error);
    this.#input.focus();
  }

  /** @param {string} text */
  #complain(text) {
    this.#keepInView(() => one(".conversation", HTMLElement, this).append(make("p", "notice bad unsent", text)));
  }

  /**
   * Shows what became of a message whose reply this page did not get.
   * @param {Progress} reply
   */
  async #rejoin({ debugId, error, try: number = 0 }) {
    if (!this.isConnected) return;
    const arrived = this.#attempt.tries?.[number];
    if (debugId && arrived !== undefined) {
      if (`${this.#input.value}\n`.startsWith(`${arrived}\n`)) this.#input.value = this.#input.value.slice(arrived.length + 1);
      toast(`Your earlier try had arrived, so nothing was sent again.${this.#input.value ? " What is in the box is not sent." : ""}`);
    }
    this.#attempt = {};
    this.#keep();
    if (debugId) await go(`?run=${debugId}`);
    else this.#complain(error ?? "");
  }

  async #ask() {
    // The next message would leave out what the waiting run is yet to do.
    if (all(".exchange[data-waits]", this).length) return toast("The last message waits for a decision. Approve or reject it first.");
    const input = this.#input.value;
    const files = this.#attachments?.take() ?? [];
    const previousId = all(".exchange[data-stays]", this).at(-1)?.dataset.run;
    const number = (this.#attempt.tries ??= []).push(input) - 1;
    const body = JSON.stringify({ input, files, try: number, dryRun: isDryRun(), previousId, userId: this.dataset.user || undefined });
    const exchange = make("article", "exchange", make("p", "said prose", input));
    exchange.ariaBusy = "true";
    for (const notice of all(".unsent", this)) notice.remove();
    one(".conversation", HTMLElement, this).append(exchange);
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#input.value = "";
    this.#input.focus();
    withKey(this.#attempt);
    this.#keep();
    /** @type {Progress} */
    let last = {};
    try {
      const response = await begin(`/console/agents/${this.dataset.agent}/chat`, body, this.#attempt, { signal: this.#leaving.signal });
      for await (last of events(response)) this.#keepInView(() => this.#show(last));
    } catch (error) {
      last = { notice: words(error) };
    }
    if (this.isConnected) await this.#end(last, input, files);
  }

  /**
   * @param {Progress} last The last event that came.
   * @param {string} input
   * @param {import("./attachments.js").Upload[]} files
   */
  async #end(last, input, files) {
    const running = this.#running;
    if (running?.dataset.run && !last.error) {
      // The stream broke and the run goes on, so the page follows it as it would after a reload.
      Object.assign(running, { id: `exchange-${running.dataset.run}` }).dataset.live = "progress run";
    } else if (running || !all(".exchange", this).at(-1)?.matches("[data-stays], [data-waits]")) {
      // It did not join the conversation, so it is there to be sent again.
      this.#input.value = [input, this.#input.value].filter(Boolean).join("\n");
      running?.remove();
      if (!last.isRepeat || !last.debugId) this.#attachments?.putBack(files);
      if (last.isRepeat) return this.#rejoin(last);
      if (last.error) this.#attempt = {};
      if (running) this.#complain(last.error ?? (last.notice || "The connection ended. Send it again: if it arrived, nothing is done twice."));
      this.#keep();
    }
    await renew(main()).catch(() => {});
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

  /** @param {Progress} event */
  #show({ html, text = "", notice = "" }) {
    const running = this.#running;
    if (html && running) {
      const exchange = one("article", HTMLElement, parse(html));
      // While the stream draws it, the page's own renewal leaves it alone.
      if (exchange.ariaBusy) ["id", "data-live"].forEach((name) => exchange.removeAttribute(name));
      swap(running, exchange);
      if (!running.dataset.run) {
        rename(`?run=${exchange.dataset.run}`);
        this.#attempt = {};
        this.#keep();
      }
    }
    const [answer, hint] = all(".writing", this);
    answer?.replaceChildren(parse(text));
    if (hint && hint.textContent !== notice) hint.textContent = notice;
  }
}
