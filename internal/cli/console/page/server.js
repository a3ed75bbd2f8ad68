// Calls `muster ui`. A call that fails throws an Error with a code and a hint.

async function call(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("session")}` };
  let response, body;
  try {
    response = await fetch(path, { ...options, headers });
    body = await response.json();
  } catch {
    throw Object.assign(new Error("`muster ui` does not answer"), { hint: "if it has ended, start it anew, and open the address that it prints" });
  }
  if (!response.ok) throw Object.assign(new Error(body.message), body);
  return body;
}

export const get = (what, query = {}) => call(`/api/${what}?${new URLSearchParams(query)}`);
export const post = (what, request) => call(`/api/${what}`, { method: "POST", body: JSON.stringify(request) });

// signIn exchanges the one-time code, if the address has one, for a session.
export async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return;
  history.replaceState(null, "", "#fleet");
  const { session } = await call("/session", { method: "POST", body: JSON.stringify({ code }) });
  sessionStorage.setItem("session", session);
}

// newest wraps a load, so that one which a later one overtook yields nothing.
export function newest(load) {
  let started = 0, finished = 0;
  return async (...args) => {
    const turn = ++started;
    const result = await load(...args);
    if (turn < finished) return undefined;
    finished = turn;
    return result;
  };
}
