/* exported serveCollection */

/**
 * @typedef {Record<string, unknown>} Item
 * @typedef {{in: string, id: string, defaults: Item | null, list_in: string | null, list_fields: Item | null}} Collection
 * @typedef {{method: string, query: Record<string, string | string[]>, body: unknown}} Request
 */

/**
 * Answers a request to a collection of a fake.
 *
 * @param {Request} request
 * @param {Record<string, string>} params The parameters of the path.
 * @param {Collection} collection
 * @param {Record<string, Item[] | Record<string, Item>>} state
 * @returns {{status?: number, body?: unknown}}
 */
function serveCollection({ method, query, body }, params, collection, state) {
  const items = state[collection.in];
  const { [collection.id]: wanted, ...owners } = params;
  const isScalar = (/** @type {unknown} */ value) => value !== undefined && value !== Object(value);
  const refusal = (/** @type {number} */ status, /** @type {string} */ message) => ({ status, body: { message } });

  /** An item that does not say whose it is belongs to every path. */
  const belongs = (/** @type {Item} */ item) =>
    Object.entries(owners).every(([name, value]) => !isScalar(item[name]) || String(item[name]) === value);

  /** The index or the key of the item with that id. */
  const placeOf = (/** @type {string} */ id) => {
    if (!Array.isArray(items)) return Object.hasOwn(items, id) && belongs(items[id]) ? id : undefined;
    const index = items.findIndex((item) => String(item[collection.id]) === id && belongs(item));
    return index < 0 ? undefined : index;
  };

  function list() {
    const all = Object.values(items).filter(belongs);
    const filters = Object.entries(query).filter(([name]) => all.some((item) => isScalar(item[name])));
    const found = all.filter((item) => filters.every(([name, values]) => [values].flat().includes(String(item[name]))));
    const size = Number(query.limit ?? query.per_page ?? query.page_size ?? query.pageSize ?? query.maxResults) || found.length;
    const first = Number(query.offset ?? query.skip ?? query.startAt) || Math.max((Number(query.page ?? query.pageNumber) || 1) - 1, 0) * size;
    const page = found.slice(first, first + size);
    return { body: collection.list_in ? { ...collection.list_fields, [collection.list_in]: page } : page };
  }

  /** One more than the greatest id, of the same type as the others. */
  function nextId() {
    const ids = Array.isArray(items) ? items.map((item) => item[collection.id]) : Object.keys(items);
    const whole = ids.map(String).filter((id) => /^\d+$/.test(id));
    const next = whole.reduce((most, id) => (BigInt(id) > most ? BigInt(id) : most), 0n) + 1n;
    const sample = Array.isArray(items) ? ids[0] : items[String(ids[0])]?.[collection.id];
    return typeof sample === "string" ? String(next) : next;
  }

  /** @param {Item} given */
  function create(given) {
    const id = given[collection.id] ?? nextId();
    if (placeOf(String(id)) !== undefined) return refusal(409, `${collection.id} ${id} exists already`);
    const sample = { ...(Array.isArray(items) && items[0]), ...collection.defaults, ...given };
    /** @type {(name: string, value: string) => boolean} */
    const isNumber = (name, value) => /^(0|[1-9]\d{0,14})$/.test(value) && typeof sample[name] !== "string";
    const typed = Object.entries(owners).map(([name, value]) => [name, isNumber(name, value) ? Number(value) : value]);
    const item = { [collection.id]: id, ...collection.defaults, ...given, ...Object.fromEntries(typed) };
    item[collection.id] = id;
    if (Array.isArray(items)) items.push(item);
    else Object.defineProperty(items, String(id), { value: item, enumerable: true, writable: true, configurable: true });
    return { status: 201, body: item };
  }

  const isWrite = !["GET", "DELETE"].includes(method);
  if (isWrite && body !== null && (isScalar(body) || Array.isArray(body))) return refusal(400, "The body must be an object");
  const given = /** @type {Item} */ (body ?? {});
  if (wanted === undefined) return isWrite ? create(given) : list();

  const place = placeOf(wanted);
  if (place === undefined) return refusal(404, "Not found");
  const byPlace = /** @type {Record<string | number, Item>} */ (items);
  const item = byPlace[place];
  if (method === "DELETE") {
    if (Array.isArray(items)) items.splice(Number(place), 1);
    else delete items[place];
    return { status: 204 };
  }
  if (isWrite) {
    const fixed = Object.fromEntries(Object.entries(item).filter(([name]) => Object.hasOwn(params, name)));
    byPlace[place] = { ...(method === "PUT" ? { ...fixed, ...collection.defaults } : item), ...given, ...fixed };
  }
  return { body: byPlace[place] };
}
