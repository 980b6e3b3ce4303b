// Asking the daemon, at a pace that keeps an open page cheap for it.

const SHORTEST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 120_000;
// After each round the page rests this many times as long as the round took.
const REST_FACTOR = 30;
const TIMEOUT_MS = 60_000;
// Within the limit on a body even with the longest names.
const PAIRS_A_BATCH = 5000;

/** The daemon answered, and refused the query. */
export class Refusal extends Error {}

export function queryString(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
}

/** Paths are relative, so that the page also works under a prefix of a reverse proxy. */
async function request(path, options) {
  const response = await fetch(`v1/${path}`, options);
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.message);
  return answer;
}

export const ask = (route, parameters, signal) => request(`${route}?${queryString(parameters)}`, { signal });

export async function askDistances(pairs, signal) {
  const batches = [];
  for (let start = 0; start < pairs.length; start += PAIRS_A_BATCH) {
    const body = JSON.stringify({ pairs: pairs.slice(start, start + PAIRS_A_BATCH) });
    batches.push((await request("distances", { method: "POST", body, signal })).distances);
  }
  return batches.flat();
}

/**
 * Runs `task(signal)` over and over while the page is visible, and hands its errors to `onError`.
 * Returns a function that drops the round under way and starts another at once.
 */
export function poll(task, onError) {
  let timer, current;
  let due = true;

  async function round() {
    clearTimeout(timer);
    current?.abort();
    due = document.hidden;
    if (due) return;
    const mine = (current = new AbortController());
    const deadline = setTimeout(() => mine.abort(), TIMEOUT_MS);
    const started = performance.now();
    let restMs = 0;
    try {
      await task(mine.signal);
      restMs = REST_FACTOR * (performance.now() - started);
    } catch (error) {
      if (mine === current) onError(error);
    }
    clearTimeout(deadline);
    if (mine === current) timer = setTimeout(round, Math.min(Math.max(restMs, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS));
  }

  document.addEventListener("visibilitychange", () => due && round());
  round();
  return round;
}
