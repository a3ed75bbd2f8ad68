// A Feed keeps one part of the page supplied with data, and knows how old that data is.

import { get } from "./api.js";

const pollIntervalMs = 1000;

// The wall clock can be set back, and the other clock may stand still while a laptop sleeps. So both are read.
const readClocks = () => ({ wall: Date.now(), steady: performance.now() });
const elapsedSince = (start) => Math.max(Date.now() - start.wall, performance.now() - start.steady);

export class Feed {
  // data is the last answer, or undefined. error is why the last request failed, or why its data is not current.
  data;
  error = null;

  #onChange;
  #path = null;
  #answer = null;
  #request = null;
  #timer;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  // follow starts to poll a path, or stops if the path is null. With keepData, the data of the previous path stays
  // until the first request ends, so that the page does not flicker while the user types.
  follow(path, { keepData = false } = {}) {
    if (path === this.#path) return;

    this.#path = path;
    this.error = null;
    if (!keepData || path === null) this.#discard();
    this.refresh();
  }

  // refresh asks for the data now. It cancels an earlier request, so an old answer never replaces a newer one.
  async refresh() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    if (this.#path === null) return;

    const request = new AbortController();
    this.#request = request;
    const result = await get(this.#path, { signal: request.signal }).catch((error) => ({ error }));
    if (request.signal.aborted) return;

    this.#accept(result);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), pollIntervalMs);
    this.#onChange(this);
  }

  #accept({ error, data, problem, ageMs, freshForMs }) {
    if (!error) {
      this.data = data;
      this.error = problem;
      this.#answer = { path: this.#path, receivedAt: readClocks(), ageMs, freshForMs };
      return;
    }

    this.error = error;
    if (this.#answer?.path !== this.#path) this.#discard(); // That data is the answer to another question.
  }

  #discard() {
    this.data = undefined;
    this.#answer = null;
  }

  // ageMs is how long ago the server was asked for the data. It is undefined if there is no data.
  get ageMs() {
    return this.#answer ? this.#answer.ageMs + elapsedSince(this.#answer.receivedAt) : undefined;
  }

  // isStale reports whether there is data that may no longer be true.
  get isStale() {
    if (!this.#answer) return false;
    return this.error !== null || elapsedSince(this.#answer.receivedAt) > this.#answer.freshForMs;
  }
}
