"""The rules that `laglab link` has put on a router, each with its expiry, as the supervisor holds them."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from laglab.errors import InputError, RunError
from laglab.units import NS_PER_S
from laglab.wording import counted

from ..engine import Counts
from ..kernel.layout import RouterLayout, find_layout
from ..link import MAX_RULES, Rule, RuleMatch
from .applied import AppliedRules, HeldQueue
from .coverage import doubts
from .ownership import state_path
from .requests import ApplyRequest, QueueStatus, RouterStatus, RuleStatus, SupervisorRequests
from .router import Router

_LONGEST_DRAIN_S = 15
_DRAIN_POLL_S = 0.02
_MOST_RULES_LISTED = 20
_ExpiringRules = Sequence[tuple[Rule, float]]  # each with when it expires, on the monotonic clock


def now_text() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _left_s(expiry_s: float) -> float | None:
    return None if expiry_s == math.inf else max(0, expiry_s - time.monotonic())


def with_rule(rules: _ExpiringRules, rule: Rule, expiry_s: float) -> _ExpiringRules:
    """The rules with one more. It replaces a rule for the same packets, or else precedes all but narrower rules."""
    same = [old for old, _ in rules if old.match == rule.match]
    if same:
        named = replace(rule, name=rule.name or same[0].name)
        return [(named, expiry_s) if old in same else (old, old_expiry_s) for old, old_expiry_s in rules]
    for place, (old, _) in enumerate(rules):
        if old.match.overlaps(rule.match) and not rule.match.covers(old.match):
            return [*rules[:place], (rule, expiry_s), *rules[place:]]
    return [*rules, (rule, expiry_s)]


def replacement_warnings(before: _ExpiringRules, rules: Sequence[Rule], *, expire: bool, adds: bool) -> Iterator[str]:
    """What these rules take away from those that were there for the same packets."""
    links = {rule.match: rule.link for rule in rules}
    replaced = [(old, _left_s(expiry_s)) for old, expiry_s in before if old.match in links]
    for old, _ in replaced:
        if adds and old.link != links[old.match]:
            up, down = old.link.up, old.link.down
            had = f"{up} each way" if up == down else f"{up} up, and {down} down"
            yield f"this replaces the whole rule for {old.match}, which had {had}"
    timed = [(old, left_s) for old, left_s in replaced if left_s is not None]
    if timed and not expire:
        first, left_s = timed[0]
        others = f" (and {counted(len(timed) - 1, 'other')})" if len(timed) > 1 else ""
        yield f"the rule for {first.match}{others} no longer expires: it had {left_s:.0f} s left; give --for again"


def _clear_command(match: RuleMatch) -> str:
    options = {"peer": match.peer, "protocol": match.protocol, "port": match.port}
    return f"laglab link clear {match.host}" + "".join(f" --{name} {each}" for name, each in options.items() if each)


def _queue_status(held: HeldQueue, counts: Counts, kernel: str | None) -> QueueStatus:
    timeline = held.queue.timeline
    step, left_ns = timeline.position(time.monotonic_ns() - (held.started_ns or 0))
    return QueueStatus(
        link=str(timeline),
        passed=counts.passed,
        lost=counts.lost,
        overflowed=counts.overflowed,
        held=counts.held,
        kernel=kernel,
        passed_bytes=counts.passed_bytes,
        now=str(timeline.steps[step]),
        next_change_in_s=None if left_ns is None else left_ns / NS_PER_S,
    )


def _rule_status(rule: Rule, expiry_s: float, up: QueueStatus, down: QueueStatus) -> RuleStatus:
    return RuleStatus(
        rule=rule.label,
        host=str(rule.host),
        protocol=rule.protocol,
        port=rule.port,
        up=up,
        down=down,
        peer=str(rule.peer) if rule.peer else None,
        expires_in_s=_left_s(expiry_s),
    )


class Rulebook(SupervisorRequests):
    def __init__(self, router: Router) -> None:
        self._router = router
        self._applied = AppliedRules()
        self._rules: _ExpiringRules = ()
        self._request = ApplyRequest(())  # the last, with indexes in place of the names of interfaces
        self._since = ""
        self._doubts: list[str] = []
        self._events: dict[str, str] = {}  # what disturbed the link, and when it last did

    def _layout(self, request: ApplyRequest, *, afresh: bool = False) -> RouterLayout:
        before = self._router.running.layout if self._router.running and not afresh else None
        return find_layout(self._router.netlink, request.interfaces, request.uplink, before)

    def _hold(
        self, rules: _ExpiringRules, request: ApplyRequest, layout: RouterLayout, *, is_new: bool = False
    ) -> bool:
        """Hold just these rules, and say whether that changed anything. A new request may be refused."""
        router = self._router
        before = (router.running, list(self._applied.rules))
        router.replace_queues = request.replace
        plain = [rule for rule, _ in rules]
        self._applied = router.apply(
            plain, request.engine, layout, instead_of=self._applied, keep=True, must_follow_nat=is_new
        )
        router.start_clock(self._applied)
        self._rules = rules
        self._doubts = list(doubts(router.netlink, plain, layout))
        # Indexes, unlike names, stay the same when an interface is renamed.
        named = [each.index for each in layout.interfaces if {each.name, each.index} & {*request.interfaces}]
        uplink = layout.uplinks[4] if request.uplink else None
        self._request = replace(request, interfaces=named, uplink=uplink)
        changed = before != (router.running, plain)
        if changed:
            self._since = now_text()
        return changed

    def apply(self, request: ApplyRequest) -> tuple[bool, RouterStatus]:
        expiry_s = math.inf if request.for_s is None else time.monotonic() + request.for_s
        rules = [(rule, expiry_s) for rule in request.rules]
        if request.adds and self._rules:
            old = self._request
            rules = self._rules
            for rule in request.rules:
                rules = with_rule(rules, rule, expiry_s)
            if len(rules) > max(MAX_RULES, len(self._rules)):
                raise InputError(
                    f"a router holds at most {MAX_RULES} rules; take one off with `laglab link clear HOST`"
                )
            request = replace(
                request,
                interfaces=request.interfaces or old.interfaces,
                uplink=request.uplink or old.uplink,
                replace=request.replace or old.replace,
                source=old.source,
            )
        warnings = [*replacement_warnings(self._rules, request.rules, expire=expiry_s < math.inf, adds=request.adds)]
        changed = self._hold(rules, request, self._layout(request, afresh=not request.adds), is_new=True)
        state_path(".failure").unlink(missing_ok=True)
        if request.adds:
            for rule in request.rules:
                warnings += self._overlaps(rule.match)
        else:
            self._events = {}
        return changed, self._status(warnings)

    def _overlaps(self, match: RuleMatch) -> Iterator[str]:
        """A warning for each rule that shares some packets with this one, where neither is the narrower."""
        order = [rule.match for rule, _ in self._rules]
        for other in order:
            if match.overlaps(other) and not (match.covers(other) or other.covers(match)):
                first, second = sorted((match, other), key=order.index)
                yield (
                    f"the rule for {first} takes some of the packets of the rule for {second} first; to reverse "
                    f"that, run `{_clear_command(second)}` and set that rule again"
                )

    def remove(self, match: RuleMatch) -> bool:
        of_host = [rule for rule, _ in self._rules if rule.host == match.host]
        chosen = [rule for rule in of_host if rule.match == match]
        if not chosen:
            chosen = [rule for rule in of_host if match.covers(rule.match)]
        if len({rule.match for rule in chosen}) > 1:
            options = "; ".join(str(rule.match) for rule in chosen)
            raise InputError(f"{match} has several rules ({options}); choose one with --protocol, --port or --peer")
        if not chosen:
            rules = "; ".join(str(rule.match) for rule, _ in self._rules[:_MOST_RULES_LISTED])
            raise InputError(f"there is no rule for {match}; the rules are for {rules}")
        self._keep_only([(rule, expiry_s) for rule, expiry_s in self._rules if rule not in chosen])
        return bool(self._router.running)

    def _keep_only(self, rules: _ExpiringRules) -> None:
        if rules:
            self._hold(rules, self._request, self._layout(self._request))
        else:
            self.clear()

    def next_expiry_in_s(self) -> float:
        return max(0, min((expiry_s for _, expiry_s in self._rules), default=math.inf) - time.monotonic())

    def keep_up(self, *, interfaces_changed: bool, nftables_changed: bool) -> None:
        """Take expired rules off, and follow what has changed on the router."""
        if not self.next_expiry_in_s():
            self._keep_only([(rule, expiry_s) for rule, expiry_s in self._rules if expiry_s > time.monotonic()])
        if interfaces_changed:
            # The first try may meet them half changed, and they may change again during it.
            for is_last_try in (False, True):
                try:
                    self._follow_interfaces()
                except (InputError, RunError) as error:
                    if is_last_try:
                        raise RunError(f"the router's interfaces changed ({error})") from error
        if self._router.follow_nat(nftables_changed=nftables_changed):
            self._events["the router's NAT was set up or reloaded"] = now_text()

    def _follow_interfaces(self) -> None:
        running = self._router.running
        if not running:
            return
        layout = self._layout(self._request)
        if layout != running.layout:
            self._hold(self._rules, self._request, layout)
            self._events["the router's interfaces or its uplink changed"] = now_text()

    def _warnings(self, dropped: int) -> Iterator[str]:
        yield from self._doubts
        if dropped:
            cause = "could not keep up, or an interface was down or changing"
            yield f"the engine dropped {counted(dropped, 'packet')} that no rule asked it to: it {cause}"
        if self._router.misses_nat:
            yield (
                "this router has NAT and no working nftables, so a packet whose source it changes goes up unimpaired; "
                "install nftables (its `nft` works beside iptables), and apply again"
            )

    def show(self) -> RouterStatus:
        effect = "and the rules followed; for a moment, packets may have been lost or have missed the link"
        return self._status([f"{event} at {when}, {effect}" for event, when in self._events.items()])

    def _status(self, more_warnings: Sequence[str]) -> RouterStatus:
        counted_at = time.time()
        running = self._router.running
        applied = self._applied
        reading = self._router.read(applied)
        assert running
        settings = reading.held_by_kernel or [None] * len(applied.queues)
        queues = [_queue_status(*each) for each in zip(applied.queues, reading.counts, settings, strict=True)]
        return RouterStatus(
            applied=True,
            file=self._request.source,
            since=self._since,
            expires_in_s=_left_s(max((expiry_s for _, expiry_s in self._rules), default=math.inf)),
            engine=running.engine_name,
            interfaces=[interface.name for interface in running.job.interfaces],
            supervisor_pid=os.getpid(),
            dropped=reading.dropped,
            warnings=[*self._warnings(reading.dropped), *more_warnings],
            rules=[
                _rule_status(rule, expiry_s, up, down)
                for (rule, expiry_s), up, down in zip(self._rules, queues[::2], queues[1::2], strict=True)
            ],
            uplinks=[each.name for each in running.job.interfaces if each.index in running.layout.uplinks.values()],
            counted_at=counted_at,
        )

    def clear(self) -> None:
        self._router.remove(self._applied)
        self._applied = AppliedRules()
        self._rules = ()
        deadline = time.monotonic() + _LONGEST_DRAIN_S
        time.sleep(_DRAIN_POLL_S)  # for packets that are on their way to the engine
        while self._router.retire() and time.monotonic() < deadline:
            time.sleep(_DRAIN_POLL_S)
        self._router.clear()
