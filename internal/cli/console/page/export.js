// Saves the current list as a CSV file, which `muster ui` writes.

import { get } from "./api.js";
import { formatDuration } from "./components.js";
import { showToast } from "./dialog.js";
import { el } from "./dom.js";

const downloadLifetimeMs = 60_000;

export async function exportList(route, query) {
  let answer;
  try {
    answer = await get(`${route}.csv?${query}`, { readBody: (response) => response.blob() });
  } catch (error) {
    showToast(`Could not export the list: ${error.message}`);
    return;
  }

  // The file is named after the time of its data, which may be older than the export.
  const readAt = new Date(Date.now() - answer.ageMs).toISOString().replace(/[-:]|\.\d+/g, "");
  const url = URL.createObjectURL(answer.data);
  el("a", { href: url, download: `muster-${route}-${readAt}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(url), downloadLifetimeMs);

  if (answer.problem || answer.freshForMs < 0) {
    showToast(`The exported list is stale: it is ${formatDuration(Math.floor(answer.ageMs / 1000))} old.`);
  }
}
