"""The probes that incidents take: which routine ones are surprises, and who gets the rest of each tick's."""

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.incidents.case import Case
from dmfpeer.core.incidents.incident import Fault, Letter, Vote
from dmfpeer.core.incidents.inquiry import Inquiry
from dmfpeer.core.incidents.watch import Watch, Watches
from dmfpeer.core.members.table import Members
from dmfpeer.core.orders import Probe
from dmfpeer.core.paths.quality import Quality
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.layout import WIDTH
from dmfpeer.core.records.table import Records
from dmfpeer.recent import Recent


class FollowUp:
    def __init__(
        self, context: Context, members: Members, records: Records, paths: Paths, *,
        quality: Quality, inquiry: Inquiry, watches: Watches,
    ) -> None:  # fmt: skip
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths = members, records, paths
        self._quality, self._inquiry, self._watches = quality, inquiry, watches
        # By the probe's serial: who sent it, to which row, and in which tick.
        self._out: Recent[int, tuple[Case | Watch, int]] = Recent(limits.MAX_PROBES_OUT)
        self._serial = 0

    def choose(self) -> list[Probe]:
        """Cases and watches take turns to go first, so that neither starves the other."""
        room, orders = self._tuning.most_probes - 1, list[tuple[Case | Watch, int]]()
        for part in (self._watches, self._inquiry)[:: 1 if self._context.tick % 3 == 0 else -1]:
            orders += part.probes(room - len(orders))
        probes = []
        for sender, row in orders:
            card, self._serial = self._members.cards[row], self._serial + 1
            self._out[self._serial] = sender, row
            probes.append(
                Probe(card.name, card.host, card.port, False, True, sender.probes_full_size, self._serial)
            )
        return probes

    def probed(self, probe: Probe, rtt_ms: float | None, retried: bool) -> None:
        """Before the path takes the sample, so that it is held against the path's past."""
        if probe.follow_up:
            sender, row = self._out.pop(probe.serial, (None, SELF))
            if sender and self._members.cards[row].name == probe.name:
                sender.take(row, rtt_ms)
            return
        row = self._members.find(probe.name, probe.host, probe.port) or SELF
        path, lost = self._paths[row], rtt_ms is None or retried
        if (
            not self._members.callable[row]
            or not path.samples
            or path.lost_probes
            or self._paths.is_void(row)
        ):
            return
        fault = Fault("loss", full_size=probe.full_size) if lost else None
        if not probe.full_size:
            usual_ms = self._paths.expected_ms(row)
            self._quality.take(row, usual_ms, None if lost else rtt_ms)
            if rtt_ms and not path.samples.wavering and rtt_ms - usual_ms > self._alarm_ms(usual_ms):
                fault = Fault("slow", rtt_ms - usual_ms)
        if fault and self._records.traits.item(SELF, WIDTH):
            self._inquiry.surprised(row, fault)

    def read(self, letters: list[Letter], sender: int) -> None:
        for letter in letters:
            if isinstance(letter, Vote):
                self._watches.read(letter, sender)
            else:
                self._inquiry.read(letter)

    def _alarm_ms(self, rtt_ms: float) -> float:
        return max(
            self._tuning.alarm_ms(rtt_ms), self._tuning.alarm_jitters * self._quality.own_jitter_ms(rtt_ms)
        )
