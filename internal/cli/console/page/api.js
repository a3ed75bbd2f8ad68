// Calls the JSON API of `muster ui`. A call that fails throws an Error, which may have a code and a hint.

// Both limits are longer than those of `muster ui` itself.
const queryTimeoutMs = 10_000;
const actionTimeoutMs = 100_000;

const storedSession = () => sessionStorage.getItem("session");

async function call(path, options, readBody) {
  const headers = { Authorization: `Bearer ${storedSession()}` };
  let response, body;
  try {
    response = await fetch(path, { ...options, headers });
    body = await (response.ok ? readBody(response) : response.json());
  } catch {
    const hint = "if it has exited, run it again, and open the address that it prints";
    throw Object.assign(new Error("`muster ui` does not answer"), { code: "no_console", hint });
  }

  if (!response.ok) throw Object.assign(new Error(body.message), body);
  return { body, headers: response.headers };
}

const asJSON = (response) => response.json();

// get returns the data at a path, and says how fresh the data is.
export async function get(path, { signal, readBody = asJSON } = {}) {
  const signals = [AbortSignal.timeout(queryTimeoutMs), signal].filter(Boolean);
  const { body, headers } = await call(`/api/${path}`, { signal: AbortSignal.any(signals) }, readBody);
  return {
    data: body,
    ageMs: Number(headers.get("Muster-Age-Ms")),
    freshForMs: Number(headers.get("Muster-Fresh-For-Ms")),
    problem: headers.has("Muster-Problem") ? new Error(decodeURIComponent(headers.get("Muster-Problem"))) : null,
  };
}

async function postTo(path, request) {
  const options = { method: "POST", body: JSON.stringify(request), signal: AbortSignal.timeout(actionTimeoutMs) };
  return (await call(path, options, asJSON)).body;
}

export const post = (route, request) => postTo(`/api/${route}`, request);

// signIn exchanges the one-time code for a session token.
export async function signIn(code) {
  const { session } = await postTo("/session", { code });
  sessionStorage.setItem("session", session);
  otherTabs.postMessage({ isNewConsole: true });
}

export const hasSession = () => storedSession() !== null;
export const forgetSession = () => sessionStorage.removeItem("session");

// The open tabs of one console share their session, so that a link can be opened in a new tab. Only pages of the
// console's own origin can use the channel, and the token is never stored beyond the tabs.
const otherTabs = new BroadcastChannel("session");
const borrowTimeoutMs = 2000;

otherTabs.addEventListener("message", ({ data }) => {
  // A tab that is left from an earlier `muster ui` on the same port must not lend its token, which no longer works.
  if (data.isNewConsole) forgetSession();
  if (data.wantsSession && hasSession()) otherTabs.postMessage({ session: storedSession() });
});

// borrowSession asks the other tabs for the session token. It resolves when one has answered, or after a time limit.
export function borrowSession() {
  return new Promise((resolve) => {
    const signal = AbortSignal.timeout(borrowTimeoutMs);
    signal.addEventListener("abort", resolve);
    otherTabs.addEventListener("message", ({ data }) => {
      if (!data.session) return;
      sessionStorage.setItem("session", data.session);
      resolve();
    }, { signal });
    otherTabs.postMessage({ wantsSession: true });
  });
}
