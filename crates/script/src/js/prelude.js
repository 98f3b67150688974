/* exported start */

/**
 * @typedef {string | Uint8Array} Data
 *
 * @typedef {object} Native What the worker's Rust side lends to this file.
 * @property {(id: number, kind: string, json: string) => void} request
 * @property {(line: string) => void} log
 * @property {(source: string, json: string) => void} draw
 * @property {(json: string | undefined) => void} succeed
 * @property {(thrown: unknown) => void} fail
 * @property {(algorithm: string, key: Data | null, data: Data, encoding: string) => Data} digest
 * @property {(data: Data, encoding: string) => Data} encode
 * @property {(text: string) => string} fromBase64
 * @property {() => string} randomUUID
 *
 * @typedef {(...inputs: unknown[]) => () => Promise<unknown>} Hook
 */

/**
 * Starts a hook, and gives the function through which its host calls are answered.
 * This is parsed for every hook, so it stays small.
 *
 * @param {Native} native
 * @param {Hook} hook
 * @param {string} json The data for `ctx`, then the hook's inputs, as one list.
 * @param {(native: unknown, read: (json: string) => unknown[], hook: Hook, seed: number) => Hook} [withState] See state.js.
 */
function start(native, hook, json, withState) {
  "use strict";
  const { parse, stringify, rawJSON } = /** @type {JSON & {rawJSON(text: string): unknown}} */ (JSON);

  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keepDigits = (_key, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
      ? BigInt(context?.source ?? "")
      : value;

  // A reviver is slow, and only an integer of 16 digits or more needs one.
  /** @param {string} text */
  const read = (text) => (/[[:,]-?\d{16}/.test(text) ? parse(text, keepDigits) : parse(text));

  Object.defineProperty(BigInt.prototype, "toJSON", {
    configurable: true,
    writable: true,
    value() {
      return rawJSON(String(this));
    },
  });

  // Otherwise it would pass for an empty object.
  Object.defineProperty(Promise.prototype, "toJSON", {
    value() {
      throw new TypeError("a value is still a promise: put `await` before the call that made it");
    },
  });

  /** @param {unknown} value */
  function show(value) {
    if (typeof value === "string" || value instanceof Error) return String(value);
    try {
      return stringify(value) ?? String(value);
    } catch (error) {
      return `[${error}]`;
    }
  }

  /** @param {unknown[]} values */
  const log = (...values) => native.log(values.map(show).join(" "));

  /** @param {object} response */
  function withAdvice(response) {
    const value = missing("a response of `ctx.fetch` is read already: use `.body`");
    Object.defineProperties(Object(response), { json: { value }, text: { value } });
    return response;
  }

  /** @type {Map<number, (ok: boolean, reply: string) => void>} */
  const waiting = new Map();
  let lastId = 0;

  /** @type {(kind: string, first: unknown, second: unknown) => Promise<unknown>} */
  const request = (kind, first, second) =>
    new Promise((resolve, reject) => {
      // Made now, while the hook's line is still on the stack.
      const error = new Error();
      const id = ++lastId;
      native.request(id, kind, stringify([first, second]));
      waiting.set(id, (ok, reply) => {
        if (ok) return resolve(kind === "fetch" ? withAdvice(read(reply)[0]) : read(reply)[0]);
        error.message = reply;
        reject(error);
      });
    });

  const [{ draws = {}, ...data }, ...inputs] = read(json);
  if (withState) hook = withState(native, read, hook, data.seed);

  /**
   * A source of chance whose first values are reported, and given again in a replay.
   * @type {<T>(source: string, fresh: () => T) => () => T}
   */
  const repeatable = (source, fresh) => {
    let count = 0;
    return () => {
      const value = draws[source]?.[count] ?? fresh();
      if (count++ < 1000) native.draw(source, stringify(value));
      return value;
    };
  };
  const now = (Date.now = repeatable("clock", Date.now));
  Math.random = repeatable("random", Math.random);
  globalThis.Date = new Proxy(Date, {
    construct: (Real, args, made) => Reflect.construct(Real, args.length ? args : [now()], made),
    apply: (Real) => String(new Real(now())),
  });
  Date.prototype.constructor = Date;

  const ctx = {
    ...data,
    log,
    secrets: new Proxy(data.secrets ?? {}, {
      get(secrets, name) {
        // `await` and `JSON.stringify` probe for these two.
        if (typeof name === "symbol" || name in secrets || name === "then" || name === "toJSON") return secrets[name];
        throw new Error(`the secret ${name} is not available to this hook: list it under \`secrets:\` in the tool`);
      },
    }),
    crypto: {
      /** @type {(algorithm: string, data: Data, encoding?: string) => Data} */
      hash: (algorithm, data, encoding = "hex") => native.digest(algorithm, null, data, encoding),
      /** @type {(algorithm: string, key: Data, data: Data, encoding?: string) => Data} */
      hmac(algorithm, key, data, encoding = "hex") {
        if (key === undefined || key === null) throw new TypeError(`the HMAC key is ${key}`);
        return native.digest(algorithm, key, data, encoding);
      },
      base64: (/** @type {Data} */ data) => native.encode(data, "base64"),
      base64url: (/** @type {Data} */ data) => native.encode(data, "base64url"),
      fromBase64: native.fromBase64,
      randomUUID: repeatable("uuid", native.randomUUID),
    },
  };
  for (const kind of ["fetch", "call", "ask", "agent", "approve"]) ctx[kind] = request.bind(null, kind);
  for (const name of ["sha256", "sha512", "sha1", "md5"]) ctx.crypto[name] = ctx.crypto.hash.bind(null, name);
  ctx.crypto.hmacSha256 = ctx.crypto.hmac.bind(null, "sha256");

  /** @param {string} advice */
  const missing = (advice) => () => {
    throw new Error(advice);
  };
  const noTimers = missing("hooks have no timers: `setTimeout` and `setInterval` are not available");
  Object.assign(globalThis, {
    console: { log, info: log, warn: log, error: log, debug: log },
    fetch: missing("hooks have no global `fetch`: use `await ctx.fetch(urlOrPath, options)`"),
    require: missing("hooks cannot load modules: `ctx` has `fetch`, `call`, `ask`, `log` and `crypto`"),
    setTimeout: noTimers,
    setInterval: noTimers,
  });

  (async () => {
    try {
      native.succeed(stringify(await hook(...inputs, ctx)()));
    } catch (thrown) {
      native.fail(thrown);
    }
  })();

  /** @type {(id: number, ok: boolean, reply: string) => void} */
  return (id, ok, reply) => {
    waiting.get(id)?.(ok, reply);
    waiting.delete(id);
  };
}
