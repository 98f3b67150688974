/** Signs in with a pasted token, or with a link's code, which no log sees since it follows the `#`. */

import { one, words } from "./dom.js";

const problem = one("#problem", HTMLElement);

/** @param {{token: string} | {code: string}} proof */
async function signIn(proof) {
  try {
    const response = await fetch("/console/sign-in", { method: "POST", body: JSON.stringify(proof) });
    if (!response.ok) throw new Error((await response.json()).error);
    const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
    location.replace(next.origin === location.origin ? next : "/");
  } catch (error) {
    problem.textContent = words(error);
    problem.hidden = false;
  }
}

function useLink() {
  const code = location.hash.slice(1);
  if (!code) return;
  history.replaceState(null, "", location.pathname + location.search);
  void signIn({ code });
}

one("form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  void signIn({ token: one("[name=token]", HTMLInputElement).value });
});
addEventListener("hashchange", useLink);
useLink();
