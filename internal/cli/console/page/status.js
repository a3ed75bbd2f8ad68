// Shows how old the page's data is, and warns when the data is stale. The status is in the header, which stays on the
// screen, and in each dialog, because a dialog covers the header.

import { errorText, formatDuration, isLoading } from "./components.js";
import { byId, draw, el } from "./dom.js";

export const ageIndicator = () => el("span", { "data-age": "", "data-key": "age" });

// drawStatus shows the state of the oldest of the feeds. The first feed is the summary.
export function drawStatus(feeds) {
  const [summary] = feeds;
  const staleFeeds = feeds.filter((feed) => feed.isStale);
  const ages = feeds.map((feed) => feed.ageMs).filter((age) => age !== undefined);
  const hasFailed = summary.error !== null && !isLoading(summary.error);
  const error = hasFailed ? summary.error : staleFeeds.find((feed) => feed.error && !isLoading(feed.error))?.error;

  if (ages.length === 0) {
    show(hasFailed ? "No data" : "Loading…", hasFailed, hasFailed && errorText(error));
    return;
  }

  const age = formatDuration(Math.floor(Math.max(...ages) / 1000));
  if (staleFeeds.length === 0 && !hasFailed) {
    show(`Updated ${age} ago`, false, null);
    return;
  }

  const cause = error ? errorText(error) : el("p", {}, "No answer has come from the server, or from muster ui.");
  show(`Stale: updated ${age} ago`, true, [el("strong", {}, "This page is out of date."), cause]);
}

// drawEnded says why the page has stopped for good.
export function drawEnded(error) {
  show("No data", true, errorText(error));
}

function show(ageText, isStale, notice) {
  document.body.classList.toggle("stale", isStale);
  draw(byId("trouble"), notice);
  for (const indicator of document.querySelectorAll("[data-age]")) draw(indicator, ageText);
}
