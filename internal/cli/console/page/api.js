// Calls the JSON API of `muster ui`. A call that fails throws an Error, which may have a code and a hint.

async function call(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("session")}` };
  let response, body;
  try {
    response = await fetch(path, { ...options, headers });
    body = await response.json();
  } catch {
    const hint = "if it has exited, run it again, and open the address that it prints";
    throw Object.assign(new Error("`muster ui` does not answer"), { hint });
  }

  if (!response.ok) throw Object.assign(new Error(body.message), body);
  return body;
}

export const get = (route, query = {}) => call(`/api/${route}?${new URLSearchParams(query)}`);
export const post = (route, request) => call(`/api/${route}`, { method: "POST", body: JSON.stringify(request) });

// signIn exchanges the one-time code for a session token. It does nothing if the address has no code.
export async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return;

  history.replaceState(null, "", "#fleet");
  const { session } = await call("/session", { method: "POST", body: JSON.stringify({ code }) });
  sessionStorage.setItem("session", session);
}

// dropStaleResults wraps an async function whose calls may finish out of order. A call returns undefined if a later
// call has already finished, so that old data never replaces newer data on the screen.
export function dropStaleResults(load) {
  let lastStarted = 0;
  let lastFinished = 0;
  return async (...args) => {
    lastStarted++;
    const thisCall = lastStarted;
    const result = await load(...args);
    if (thisCall < lastFinished) return undefined;

    lastFinished = thisCall;
    return result;
  };
}
