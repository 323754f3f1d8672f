"""Decides which matcher outputs become runs, and what a reorg does to the runs that there are. Pure.

- A key is claimed once. A throttled firing is claimed too, with no run, and only a new claim counts in a throttle.
- `claims` must hold those that `keys_for` names, those above any fork in the batch, and those in doubt.
- A replay can claim an event that an operator holds. `claims` must hold those too, and it then starts no run.
- A claim goes canonical -> missing -> moved -> canonical, or missing -> orphaned -> returned. Its run starts no step
  while it is missing or moved.
"""

from collections.abc import Mapping

from rflow.expr import EvaluationError
from rflow.schemas import keys
from rflow.schemas.project.subscriptions import Phase, Purpose, SettlingSubscription, Subscription
from rflow.schemas.project.workflows import Handler, Workflow
from rflow.schemas.records import Event, Reorg, substance_of
from rflow.schemas.runs import NewRun
from rflow.streams.firings.claims import IN_DOUBT, Changes, Claim, Loss, Standing
from rflow.streams.firings.firing import Firing
from rflow.streams.firings.throttle import Throttles, key_of
from rflow.streams.matching.outputs import Due, Reached, Seen

Floors = Mapping[tuple[str, str], int]  # by workflow and network


def keys_for(subscription: Subscription, output: Seen | Due) -> list[str]:
    event = output.event["id"]
    if subscription.purpose is not Purpose.DIRECT or subscription.slot is not None:
        return [keys.consumed_key(subscription.owner, event)]
    return [
        keys.event_key(subscription.owner, event, phase)
        for phase in ([output.phase] if isinstance(output, Due) else Phase)
    ]


class Ledger:
    def __init__(
        self, workflows: Mapping[str, Workflow], throttles: Throttles, claims: dict[str, Claim], floors: Floors
    ) -> None:
        self._workflows = workflows
        self._throttles = throttles
        self._claims = claims
        self._floors = floors
        self._in_doubt = {key: claim for key, claim in claims.items() if claim.standing in IN_DOUBT}
        self._digests: dict[int, tuple[object, str]] = {}
        self.changes = Changes()

    @property
    def awaits_returns(self) -> bool:
        return any(claim.standing is Standing.MISSING for claim in self._in_doubt.values())

    def is_new(self, subscription: Subscription, output: Seen | Due) -> bool:
        """Whether the event is undecided. If it is not, this takes note of it having come back."""
        if self._claims:  # a batch in which nothing has fired before is spared the keys
            known = [self._claims[key] for key in keys_for(subscription, output) if key in self._claims]
            for claim in known + self._of_dropped_phases(subscription, output) if self._in_doubt else known:
                self._sighted(claim, subscription, output)
            if known:
                return False
        return bool(output.event["block_number"] > self._floors.get((subscription.owner, subscription.network), -1))

    def fire(self, subscription: Subscription, due: Due) -> None:
        """For a trigger with no operator, where each match is a firing."""
        if isinstance(subscription, SettlingSubscription):
            self.is_new(subscription, due)
            return
        workflow = self._workflows[subscription.owner]
        event = due.event
        [key] = keys_for(subscription, due)
        run_key = key if subscription.slot is None else keys.composite_key(workflow.name, [event["id"]])
        if self.is_new(subscription, due):
            # The match may have been held for depth while an edit gave the trigger another event.
            if not subscription.reads(event, if_unknown=True):
                return
            context = {} if subscription.slot is None else workflow.listed({subscription.slot: event})
            run = NewRun(run_key, workflow, event | {"phase": due.phase.value}, context, error=due.error)
            self._claim(key, run_key, workflow, subscription.slot, event, not self._start_unless_throttled(run))
        elif subscription.slot is not None and (twin := self.changes.runs.get(run_key)):
            twin.context["events"][subscription.slot] = event

    def decide(self, workflow: Workflow, firing: Firing) -> None:
        """Claims an operator's firing and starts its run, unless one of its events has been consumed already."""
        consumed = [(keys.consumed_key(workflow.name, event["id"]), slot, event) for slot, event in firing.consumes]
        if any(key in self._claims for key, _, _ in consumed):
            return
        links = (firing.parent, firing.error, firing.alarm)
        run = NewRun(firing.key, workflow, _confirmed(firing.event), firing.context, firing.handler, *links)
        run_key: str | None = run.key
        throttled = False
        if firing.handler is Handler.STEPS:
            throttled = not self._start_unless_throttled(run)
        elif firing.handler in workflow.handlers:
            self.changes.runs[run.key] = run
        else:
            run_key = None
        for key, slot, event in consumed:
            self._claim(key, run_key, workflow, slot, event, throttled)

    def take_back(self, reorg: Reorg, only: str | None = None) -> None:
        for claim in self._claims.values():
            above = claim.network == reorg.network and claim.block_number > reorg.fork_block
            if above and claim.standing in (Standing.CANONICAL, Standing.MOVED) and only in (None, claim.workflow):
                workflow = self._workflows.get(claim.workflow)
                grace = workflow.reorg_grace if workflow else 0
                claim.loss = Loss(reorg.fork_block, reorg.depth, reorg.head + grace)
                self._alter(claim, Standing.MISSING)

    def end_grace(self, reached: Reached, only: str | None = None) -> None:
        for claim in [claim for claim in self._in_doubt.values() if claim.standing is Standing.MISSING]:
            assert claim.loss is not None
            late = claim.network == reached.network and reached.block_number >= claim.loss.deadline
            if late and claim.workflow not in reached.behind and only in (None, claim.workflow):
                self._orphan(claim)

    def _digest(self, event: Event) -> str:
        """Worked out once for a log, however many workflows match it. Keeping `args` keeps its id from being reused."""
        args = event["args"]
        if id(args) not in self._digests:
            self._digests[id(args)] = args, keys.digest(substance_of(event))
        return self._digests[id(args)][1]

    def _of_dropped_phases(self, subscription: Subscription, output: Seen | Due) -> list[Claim]:
        """Claims in doubt from before `run_on` was edited. No match in their own phase may ever arrive."""
        if isinstance(output, Seen):
            return []
        dropped = (phase for phase in Phase if phase not in subscription.phases and phase is not output.phase)
        named = (keys.event_key(subscription.owner, output.event["id"], phase) for phase in dropped)
        return [self._in_doubt[key] for key in named if key in self._in_doubt]

    def _judges_depth(self, subscription: Subscription, claim: Claim) -> bool:
        """The listed event that made the claim does, or any other once an edit has removed it."""
        if isinstance(subscription, SettlingSubscription):
            return claim.slot == subscription.slot
        slots = (listed.slot for listed in self._workflows[subscription.owner].trigger_subscriptions)
        return claim.slot == subscription.slot or claim.slot not in slots

    def _sighted(self, claim: Claim, subscription: Subscription, output: Seen | Due) -> None:
        event = output.event
        if claim.network != subscription.network:
            return
        if claim.standing is Standing.MISSING:
            assert claim.loss is not None
            if event["block_number"] <= claim.loss.deadline and self._digest(event) == claim.digest:
                self._move(claim, event)
            else:
                self._orphan(claim)
        if isinstance(output, Due) and claim.standing is Standing.MOVED and self._judges_depth(subscription, claim):
            self._alter(claim, Standing.CANONICAL)
        elif isinstance(output, Due) and claim.standing is Standing.ORPHANED:
            claim.block_number = event["block_number"]
            self._alter(claim, Standing.RETURNED)
            self._follow_up(claim, Handler.ON_RETURN, event | {"phase": output.phase.value})

    def _move(self, claim: Claim, event: Event) -> None:
        claim.block_number = event["block_number"]
        self._alter(claim, Standing.MOVED)
        if claim.run_key:
            self.changes.moves.append((claim.run_key, event))

    def _orphan(self, claim: Claim) -> None:
        self._alter(claim, Standing.ORPHANED)
        if claim.run_key:
            self.changes.orphaned.add(claim.run_key)
            self._follow_up(claim, Handler.ON_REORG, {})

    def _follow_up(self, claim: Claim, handler: Handler, trigger: Event) -> None:
        workflow = self._workflows.get(claim.workflow)
        if claim.run_key and claim.loss and workflow and handler in workflow.handlers:
            key = keys.reorg_key(claim.run_key) if handler is Handler.ON_REORG else keys.return_key(claim.run_key)
            where = {"network": claim.network, "fork_block": claim.loss.fork_block, "depth": claim.loss.depth}
            context = {"reorg": where | {"tx_hash": claim.tx_hash}}
            self.changes.runs.setdefault(key, NewRun(key, workflow, trigger, context, handler, claim.run_key))

    def _alter(self, claim: Claim, standing: Standing) -> None:
        claim.standing = standing
        self.changes.altered[claim.key] = claim
        if standing in IN_DOUBT:
            self._in_doubt[claim.key] = claim
        else:
            self._in_doubt.pop(claim.key, None)

    def _start_unless_throttled(self, run: NewRun) -> bool:
        name = run.workflow.name
        throttle = run.workflow.throttle
        if throttle:
            now = run.trigger["block_timestamp"]
            if not self._throttles.admits(name, run.trigger["phase"], _throttle_key(run), throttle, now):
                self.changes.throttled[name] += 1
                return False
        self.changes.runs[run.key] = run
        return True

    def _claim(
        self, key: str, run_key: str | None, workflow: Workflow, slot: str | None, event: Event, throttled: bool
    ) -> None:
        what = (slot, event["network"], event["block_number"], self._digest(event))
        claim = Claim(key, None if throttled else run_key, workflow.name, *what, throttled)
        self._claims[key] = self.changes.added[key] = claim


def _throttle_key(run: NewRun) -> str | None:
    """A key that raises fails the run, and such runs share one allowance."""
    if run.workflow.throttle is None or run.workflow.throttle.key is None:
        return None
    try:
        return key_of(run.workflow.throttle.key, {"trigger": run.trigger, **run.context})
    except EvaluationError as error:
        run.error = run.error or str(error)
        return None


def _confirmed(event: Event) -> Event:
    return event | {"phase": Phase.CONFIRMED.value}
