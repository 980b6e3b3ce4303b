"""A report as text for people."""

from typing import Any

from dmfpeer.datasets.origin import Origin
from dmfpeer.incident_text import incident_line
from dmfpeer.sim.bands import bands_table, percent
from dmfpeer.terminal import table

EXAMPLES = 10
LISTED_HOSTS = 3
FAULTS_HEADER = ["FAULT", "HOSTS", "OTHERS", "INCIDENT", "NAMED AFTER"]
EXAMPLES_HEADER = ["FROM", "TO", "SOURCE", "TRUE ms", "ANSWER ms", "MODEL ms", "ERROR"]
SCORES_HEADER = ["RELATIVE ERROR", "PAIRS", "UNANSWERED", "MEDIAN", "P90"]
SCORES = {
    "all_pairs": "all pairs",
    "unmeasured_pairs": "pairs that nobody measured",
    "model_alone": "all pairs, model alone",
}


def progress_line(report: dict[str, Any]) -> str:
    pairs, score = report["pairs"], report["all_pairs"]
    answered = sum(pair["rtt_ms"] is not None for pair in pairs)
    measured = sum(pair["measured"] for pair in pairs)
    line = (
        f"{report['elapsed_s']:4.0f} s  {report['running']}/{report['peers']} peers  "
        f"{measured / len(pairs):4.0%} of pairs probed  {answered / len(pairs):4.0%} answered"
    )
    if score["pairs"]:
        line += f"  median error {percent(score['median_error']):>6}  p90 {percent(score['p90_error']):>6}"
    return line


def report_text(report: dict[str, Any]) -> str:
    return f"{_answers_text(report)}\n\n{_incidents_text(report)}"


def _incidents_text(report: dict[str, Any]) -> str:
    def some(names: list[str]) -> str:
        more = len(names) - LISTED_HOSTS
        return ", ".join(names[:LISTED_HOSTS]) + (f" and {more} more" if more > 0 else "")

    incidents, witness = report["incidents"], report["incidents_from"]
    lines = [
        f"Incidents, as {witness} lists them:{'' if incidents else ' none.'}",
        *map(incident_line, incidents),
    ]
    faults = [
        [
            fault["kind"],
            some(fault["hosts"]),
            some(fault["others"] or ["everyone"]),
            fault["incident"] or "none",
            f"{fault['named_after_s']} s" if fault["incident"] else "-",
        ]
        for fault in report["faults"]
    ]
    return "\n".join([*lines, "", table([FAULTS_HEADER, *faults], {4})] if faults else lines)


def _answers_text(report: dict[str, Any]) -> str:
    lines = [
        f"{report['running']} of {report['peers']} peers running on {report['network']}.",
        f"What {report['asked']} answers after {report['elapsed_s']:.0f} s:",
        "",
        table([EXAMPLES_HEADER, *_examples(report)], range(3, 7)),
        "",
    ]
    if report.get("input"):
        lines.insert(1, f"Delays from {Origin(**report['input'])}; values read as {report['unit']}.")
    if report["shaping"] == "none":
        return "\n".join(
            [*lines, "Nothing is delayed on loopback, so there is no true RTT to score against."]
        )
    scores = [
        [
            label,
            *map(str, (score["pairs"], score["unanswered"])),
            *map(percent, (score["median_error"], score["p90_error"])),
        ]
        for key, label in SCORES.items()
        for score in [report[key]]
    ]
    lines.append(table([SCORES_HEADER, *scores], range(1, 5)))
    lines += ["", bands_table(report["bands"])]
    if report["own_delay_ms"]:
        lines += [
            "",
            f"The emulated network adds {report['own_delay_ms']:.3f} ms of its own, as measured on the "
            "shortest paths.\nTrue RTTs and errors include it; bands go by the RTT without it.",
        ]
    broken = report["broken_pairs"]
    if broken["pairs"]:
        lines += [
            "",
            f"Pairs cut or with an end down: {broken['pairs']}; answered unreachable: {broken['noticed']}.",
        ]
    return "\n".join(lines)


def _examples(report: dict[str, Any]) -> list[list[str]]:
    """Pairs spread evenly from the nearest to the farthest, whatever their error."""
    pairs = sorted(report["pairs"], key=lambda pair: pair["true_ms"] or 0)
    count = min(EXAMPLES, len(pairs))
    rows = []
    for pair in (pairs[(2 * step + 1) * len(pairs) // (2 * count)] for step in range(count)):
        true_ms, rtt_ms = pair["true_ms"], pair["rtt_ms"]
        true_ms = true_ms and true_ms + (report["own_delay_ms"] or 0)
        error = f"{rtt_ms / true_ms - 1:+.1%}" if true_ms and rtt_ms is not None else "-"
        times = ["-" if ms is None else f"{ms:.2f}" for ms in (true_ms, rtt_ms, pair["predicted_ms"])]
        rows.append([pair["from"], pair["to"], pair["source"], *times, error])
    return rows
