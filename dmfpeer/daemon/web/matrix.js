// What the page works out from the matrix.

export const SOURCES = { m: "measured", p: "predicted", s: "self", u: "unreachable", "?": "unknown" };

// The map is rearranged only for an order this much better, so that it holds still.
const REORDER_BELOW = 0.85;

/** The number of pairs by source, and the longest RTT. */
export function summarize({ names, rtt_ms, sources }) {
  const pairs = { m: 0, p: 0, u: 0, "?": 0 };
  let longestMs = 0;
  for (let a = 0; a < names.length; a++) {
    for (let b = a + 1; b < names.length; b++) {
      pairs[sources[a][b]]++;
      longestMs = Math.max(longestMs, rtt_ms[a][b]);
    }
  }
  return { pairs, longestMs };
}

/** Places in `names`, with near hosts side by side. `shown` is the names in their present order. */
export function proximityOrder({ names, rtt_ms }, longestMs, shown) {
  // The root keeps a few long paths from deciding everything.
  const gap = (a, b) => Math.sqrt(rtt_ms[a][b] ?? longestMs);
  const length = (order) => order.reduce((sum, host, at) => sum + (at && gap(order[at - 1], host)), 0);
  const fresh = clusterOrder(names.length, gap);
  const places = new Map(names.map((name, place) => [name, place]));
  const kept = shown.map((name) => places.get(name)).filter((place) => place !== undefined);
  const complete = kept.length === names.length && places.size === names.length;
  return complete && length(fresh) >= REORDER_BELOW * length(kept) ? kept : fresh;
}

/** Average-linkage clustering by a chain of nearest neighbors, which takes time in proportion to size². */
function clusterOrder(size, gap) {
  const between = new Float32Array(size * size);
  for (let a = 0; a < size; a++) {
    for (let b = 0; b < a; b++) between[a * size + b] = between[b * size + a] = gap(a, b);
  }
  const clusters = Array.from({ length: size }, (_, host) => [host]);
  const chain = [];
  for (let left = size; left > 1; ) {
    if (!chain.length) chain.push(clusters.findIndex(Boolean));
    const a = chain.at(-1), previous = chain.at(-2);
    let b = previous;
    for (let other = 0; other < size; other++) {
      if (other === a || !clusters[other]) continue;
      if (b === undefined || between[a * size + other] < between[a * size + b]) b = other;
    }
    if (b !== previous) {
      chain.push(b);
      continue;
    }
    const share = clusters[a].length / (clusters[a].length + clusters[b].length);
    for (let other = 0; other < size; other++) {
      const mean = share * between[a * size + other] + (1 - share) * between[b * size + other];
      between[a * size + other] = between[other * size + a] = mean;
    }
    clusters[a] = joinNearestEnds(clusters[a], clusters[b], gap);
    clusters[b] = null;
    chain.length -= 2;
    left--;
  }
  return clusters.find(Boolean) ?? [];
}

function joinNearestEnds(first, second, gap) {
  const toSecond = (host) => Math.min(gap(host, second[0]), gap(host, second.at(-1)));
  if (toSecond(first[0]) < toSecond(first.at(-1))) first.reverse();
  if (gap(first.at(-1), second.at(-1)) < gap(first.at(-1), second[0])) second.reverse();
  return first.concat(second);
}
