"""The one owner of a router's rules, for `laglab link`, `laglab exec` and both testbeds.

One engine serves every rule. A change adds its new queues, switches packets over at once, and keeps the old queues
until they are empty. So it is all or nothing, loses no packet, lets none through unshaped, and leaves other queues
alone. Where the interfaces change, a second engine takes over from the first in the same way.
"""

import itertools
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Self

from laglab.errors import InputError, RunError

from ..engine import Counters, Counts, EngineReading, Job, choose_engine, engine_kind
from ..kernel.foreign import in_the_way
from ..kernel.interfaces import Interface, offloads_on, set_offloads
from ..kernel.journal import Journal, remove_diversion, tree_as_json
from ..kernel.layout import RouterLayout
from ..kernel.nat import has_legacy_nat, has_working_nftables, mark_translated, nat_state
from ..kernel.netlink import Netlink, attempting
from ..kernel.pause import paused
from ..kernel.series import lay_series
from ..kernel.tc import CLSACT, CLSACT_HANDLE, QDISC, TcObject
from ..link import Link, Queue, Rule, queues_of
from ..matching import matches_of
from .applied import AppliedRules, HeldQueue, RunningJob
from .coverage import refuse_impossible
from .diversion import diversion_filters, verify_diversion
from .ownership import recover, state_path

_JOB_NUMBERS = 1000


def _do_nothing(sets: Sequence[AppliedRules]) -> bool:
    return all(rule.link == Link() for applied in sets for rule in applied.rules)


class Router:
    """The router of this thread's network namespace. It holds any number of sets of rules, until it is closed."""

    def __init__(self, journal: Journal | None = None, *, replace_queues: bool = False) -> None:
        self.netlink = Netlink()
        self.choose_engine = cache(choose_engine)
        self.replace_queues = replace_queues  # whether other people's queues may be set aside
        self.running: RunningJob | None = None
        self.misses_nat = False  # it has NAT, and no working nftables to follow that with
        self._is_real = journal is not None  # or else it stands in a namespace that is thrown away afterwards
        self._journal = journal or Journal()
        self._sets: list[AppliedRules] = []
        self._replaced: list[RunningJob] = []  # get no new packets, and may still hold some
        self._numbers = itertools.cycle(range(_JOB_NUMBERS))
        self._prepared: set[int] = set()  # the indexes of interfaces that have a clsact and no offloads
        self._dropped = 0  # by engines that have ended
        self._translates = False  # it had NAT when that was last looked at
        self._marks = False  # nftables marks translated packets with their queues

    @classmethod
    def journaled(cls) -> Self:
        """A real router, whose changes `recover` can undo if this process dies. The caller holds `router_lock`."""
        recover()
        return cls(Journal(state_path(".journal")))

    def apply(
        self,
        rules: Sequence[Rule],
        engine: str,
        layout: RouterLayout,
        *,
        instead_of: AppliedRules | None = None,
        keep: bool = False,
        seed: int | None = None,
        crowded: bool = False,
        must_follow_nat: bool = False,
    ) -> AppliedRules:
        """Add a set of rules, all or nothing. Their schedules wait for `start_clock`.

        With `keep`, a rule that `instead_of` has too goes on with its schedule, its packets and its counts.
        """
        refuse_impossible([part for rule in rules for part in rule.parts], layout)
        engine = self.running.engine_name if self.running and engine == "auto" else self.choose_engine(engine)
        self._translates = self._marks or (self._is_real and nat_state().translates)
        if must_follow_nat and self._translates and not has_working_nftables():
            raise RunError(
                "this router has NAT and no working nftables, so a packet whose source it changes would go up "
                "unimpaired; install nftables (its `nft` works beside iptables)"
            )
        self.retire()
        kept = instead_of if keep and instead_of else AppliedRules()
        applied = AppliedRules(rules, self._queues_for(rules, kept.queues, random.Random(seed)))
        applied.dropped_before = kept.dropped_before if kept.queues else self._dropped_so_far()
        sets = [*(each for each in self._sets if each is not instead_of), applied]
        old = self.running
        wanted = (engine, layout, _do_nothing(sets))
        if old and (old.engine_name, old.layout, old.job.only_counts) == wanted and self._is_sound(old):
            try:
                self._load(old, sets)
            except InputError:  # nftables refused them, after the engine had taken them
                self._load(old, self._sets)
                raise
        else:
            self.running = self._build(engine, layout, sets, crowded)
            self._withdraw(old)
        self._sets = sets
        return applied

    def in_series(self, layout: RouterLayout) -> RouterLayout:
        """The layout in which a packet crosses three links in series. Its loops last until the router is cleared."""
        number = next(self._numbers)
        self._journal.note("job", number=number, indexes=[])
        with attempting("put links in series"):
            return lay_series(self.netlink, layout, number)

    def _queues_for(self, rules: Sequence[Rule], kept: Sequence[HeldQueue], seeds: random.Random) -> list[HeldQueue]:
        """Each rule's two queues: those of `kept` that have the same match and link, and otherwise new ones."""
        by_match = defaultdict(list)
        for held in kept:
            by_match[held.queue.rule.match, held.queue.direction].append(held)
        taken = {number for running in self._jobs() for number in running.queues}
        free = (number for number in itertools.count() if number not in taken)

        def held_for(queue: Queue) -> HeldQueue:
            alike = by_match[queue.rule.match, queue.direction]
            for held in alike:
                if held.queue.rule.link == queue.rule.link:
                    alike.remove(held)
                    return held
            return HeldQueue(next(free), queue, seeds.getrandbits(64))

        return [held_for(queue) for queue in queues_of(rules)]

    def _build(self, engine_name: str, layout: RouterLayout, sets: Sequence[AppliedRules], crowded: bool) -> RunningJob:
        """Start an engine with these rules, and divert packets to it. A failure undoes all that this did."""
        job = Job(
            number=next(self._numbers),
            interfaces=layout.interfaces,
            crowded=crowded,
            outlives_owner=self._is_real,
            only_counts=_do_nothing(sets),
        )
        fresh = [interface for interface in job.interfaces if interface.index not in self._prepared]
        trees = [in_the_way(self.netlink, interface, may_replace=self.replace_queues) for interface in fresh]
        entries_before = len(self._journal.entries)
        engine = None
        try:
            for interface in [*fresh, *layout.carriers]:
                self._turn_off_offloads(interface)
            for interface, in_way in zip(fresh, trees, strict=True):
                self._make_room(interface, in_way)
            entry = self._journal.note("job", number=job.number, indexes=[each.index for each in job.interfaces])
            engine = engine_kind(engine_name)(self.netlink, job)
            running = RunningJob(job, layout, engine_name, engine, entry)
            self._load(running, sets)
            running.filters = list(diversion_filters(job.number, layout, engine))
            with attempting("divert forwarded packets to the engine"):
                for item in running.filters:
                    self.netlink.add(item)
            self._read(running)
        except BaseException:
            try:
                self._journal.undo(self.netlink, self._journal.entries[entries_before:])
            finally:
                if engine:
                    engine.stop()
            if self.running and self._marks:
                self._load(self.running, self._sets)  # for the marks of the rules that stay
            raise
        self._prepared.update(interface.index for interface in fresh)
        return running

    def _turn_off_offloads(self, interface: Interface) -> None:
        with attempting(f"turn off the offloads of {interface.name}"):
            features = offloads_on(interface.name)
            if features:
                self._journal.note("offloads", index=interface.index, features=features)
                set_offloads(interface.name, features, on=False)

    def _make_room(self, interface: Interface, in_way: Sequence[Sequence[TcObject]]) -> None:
        """Set other people's queues aside, and add the clsact queue that egress filters hang from."""
        index = interface.index
        with attempting(f"prepare {interface.name}"):
            for tree in in_way:
                self._journal.note("queue", index=index, tree=tree_as_json(tree))
                self.netlink.delete(TcObject(QDISC, index, tree[0].parent, handle=tree[0].handle))
            if not any(qdisc.kind == "clsact" for qdisc in self.netlink.dump(QDISC, index)):
                self._journal.note("clsact", index=index)
                with paused(self.netlink, index) if self._is_real else nullcontext():
                    self.netlink.add(TcObject(QDISC, index, CLSACT, "clsact", CLSACT_HANDLE))

    def _load(self, running: RunningJob, sets: Sequence[AppliedRules]) -> None:
        """Have an engine serve just these rules."""
        live = [held for applied in sets for held in applied.queues]
        added = [held for held in live if held.number not in running.queues]
        hops = [[interface.index for interface in hop] for hop in running.layout.hops]
        matches = list(matches_of({held.number: held.queue for held in live}, running.layout.uplinks, hops))
        queues = {held.number: (held.queue, held.seed) for held in added}
        running.engine.update(queues, matches, marks=self._translates)
        running.queues |= {held.number: held for held in added}
        running.engine.start_clocks({held.number: held.started_ns for held in added if held.started_ns is not None})
        if self._translates:
            if {"change": "marks"} not in self._journal.entries:
                self._journal.note("marks")
            self._marks = mark_translated(matches, running.entry["indexes"])
            self.misses_nat = not self._marks

    def follow_nat(self, *, nftables_changed: bool) -> bool:
        """Mark translated packets again if NAT is new, or a firewall's reload took the marks. Says if it had to."""
        if not (self.running and self._is_real) or self.misses_nat:
            return False
        if not nftables_changed and (self._marks or not has_legacy_nat()):
            return False
        state = nat_state()
        needed = state.translates and not state.marks
        if needed:
            self._translates = True
            self._load(self.running, self._sets)
        return needed

    def start_clock(self, applied: AppliedRules) -> None:
        """Start those of a set's schedules that have not started."""
        if self.running and applied.epoch_ns is None:
            now_ns = time.monotonic_ns()
            applied.epoch_ns = time.time_ns()
            waiting = [held for held in applied.queues if held.started_ns is None]
            for held in waiting:
                held.started_ns = now_ns
            self.running.engine.start_clocks({held.number: now_ns for held in waiting})

    def check(self) -> None:
        """Raise `RunError` if the engine has died. It costs less than `read`."""
        if self.running:
            self.running.engine.check()

    def _jobs(self) -> list[RunningJob]:
        return [*self._replaced, self.running] if self.running else list(self._replaced)

    def _read(self, running: RunningJob) -> EngineReading:
        reading = running.engine.read()
        verify_diversion(self.netlink, running.layout, running.filters)
        return reading

    def _is_sound(self, running: RunningJob) -> bool:
        try:
            self._read(running)
        except RunError:
            return False
        return True

    def _last_reading(self, running: RunningJob) -> EngineReading:
        try:
            return running.engine.read()
        except RunError:
            return EngineReading({})  # a dead engine holds nothing

    def _dropped_so_far(self) -> int:
        return self._dropped + sum(self._last_reading(running).dropped for running in self._jobs())

    def read(self, applied: AppliedRules) -> Counters:
        """Each rule's counts, up and then down, after making sure that the kernel still holds what was applied."""
        counts = [held.earlier for held in applied.queues]
        dropped = self._dropped
        reading = EngineReading({})
        for running in self._jobs():
            reading = self._read(running) if running is self.running else self._last_reading(running)
            dropped += reading.dropped
            for place, held in enumerate(applied.queues):
                if running.queues.get(held.number) is held:
                    counts[place] += reading.counts.get(held.number, Counts())
        settings = [reading.settings[held.number] for held in applied.queues] if reading.settings else ()
        dropped_since = dropped - applied.dropped_before if applied.queues else 0
        return Counters(counts, dropped_since, settings)

    def remove(self, applied: AppliedRules) -> None:
        """Stop impairing new packets. Those inside the link still come out."""
        old = self.running
        if not old or applied not in self._sets:
            return
        self._sets.remove(applied)
        if self._sets:
            self._load(old, self._sets)
        else:
            self.running = None
            self._withdraw(old)

    def _withdraw(self, running: RunningJob | None) -> None:
        if running:
            self._replaced.append(running)
            remove_diversion(self.netlink, running.job.number, running.entry["indexes"])

    def retire(self) -> bool:
        """End each removed queue and engine that has let its last packet out, and say whether any is left."""
        self._retire_engines()
        queues_left = self._retire_queues(self.running) if self.running else False
        return queues_left or bool(self._replaced)

    def _retire_engines(self) -> None:
        for old in list(self._replaced):
            reading = self._last_reading(old)
            if not any(counts.held for counts in reading.counts.values()):
                self._replaced.remove(old)
                self._dropped += reading.dropped
                for number, counts in reading.counts.items():
                    old.queues[number].earlier += counts
                old.engine.stop()
                self._journal.undo(self.netlink, [old.entry])

    def _retire_queues(self, running: RunningJob) -> bool:
        """Forget the removed queues that are empty, and say whether any still holds packets."""
        live = {held.number for applied in self._sets for held in applied.queues}
        removed = running.queues.keys() - live
        if not removed:
            return False
        counts = self._last_reading(running).counts
        empty = [number for number in removed if number in counts and not counts[number].held]
        if empty:
            running.engine.forget(empty)
        running.queues = {number: held for number, held in running.queues.items() if number not in empty}
        return len(empty) < len(removed)

    def clear(self) -> None:
        """Undo everything at once, dropping any packets that are still inside the link."""
        old = self.running
        self.running = None
        self._sets = []
        self._prepared = set()
        self._translates = self._marks = self.misses_nat = False
        try:
            self._withdraw(old)
        finally:
            while self._replaced:
                self._replaced.pop().engine.stop()
            self._journal.undo(self.netlink)

    def close(self) -> None:
        try:
            self.clear()
        finally:
            self.netlink.close()
