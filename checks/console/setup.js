/** What a file of tests starts from: the mock, a server on the sample workspace, and a page that is signed in. */

import { after, afterEach } from "node:test";

import { assertQuiet, launch, newPage, sees } from "./browser.js";
import { startMock } from "./mock.js";
import { Scene } from "./scene.js";

/** @param {(scene: Scene) => unknown} [prepare] What to do before the server starts. */
export async function openConsole(prepare) {
  const mock = await startMock();
  const scene = new Scene(mock.url);
  await prepare?.(scene);
  const [browser] = await Promise.all([launch(), scene.serve()]);
  const page = await newPage(browser, scene.url);
  after(() => browser.close().finally(() => scene.stop().finally(mock.close)));
  afterEach(() => {
    // Or a test that fails while the mock waits would make the later ones wait for ever.
    mock.gate = mock.slow = Promise.resolve();
    assertQuiet();
  });
  await page.goto(scene.link);
  await sees(page, "#connection", "Live");
  return { mock, scene, browser, page };
}

/** A promise, with the function that fulfils it. */
export function gate() {
  let open = () => {};
  /** @type {Promise<void>} */
  const closed = new Promise((resolve) => (open = resolve));
  return /** @type {const} */ ([closed, open]);
}

/** @param {() => unknown} isTrue */
export async function until(isTrue) {
  for (const deadline = Date.now() + 60_000; !(await isTrue()); await new Promise((resolve) => setTimeout(resolve, 50))) {
    if (Date.now() > deadline) throw new Error(`This never came true: ${isTrue}`);
  }
}
