// Asking the daemon, at a pace that keeps an open page cheap for it.

const SHORTEST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 120_000;
// After each round the page rests this many times as long as the round took.
const REST_FACTOR = 30;
const TIMEOUT_MS = 60_000;

/** The daemon answered, and refused the query. */
export class Refusal extends Error {}

export function queryString(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
}

/** By the daemon's clock, in Unix seconds: when it last answered. */
export let answeredAtS;

/** Paths are relative, so that the page also works under a prefix of a reverse proxy. */
export async function ask(route, parameters, signal) {
  const response = await fetch(`v1/${route}?${queryString(parameters)}`, { signal });
  answeredAtS = (Date.parse(response.headers.get("Date")) || Date.now()) / 1000;
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.message);
  return answer;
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
