"""How the nodes of a task reach their leader, which is the oldest of them."""

import threading
import time
from contextlib import suppress
from typing import Any

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_json

from jupyter_xz.agent.api import Route, serve
from jupyter_xz.agent.gang import SILENT_SECONDS, Leader
from jupyter_xz.agent.journal import Journal
from jupyter_xz.specs.errors import Unavailable
from jupyter_xz.specs.gang import GangState, Member, Report
from jupyter_xz.specs.nodes import NodePlan
from jupyter_xz.specs.tasks import TaskSpec

_STATE, _REPORT, _MEMBERS = TypeAdapter(GangState), TypeAdapter(Report), TypeAdapter(list[Member])
_REQUEST_SECONDS = 2  # a call to a dead leader holds up the node for this long
_RECENT_SECONDS = 5


class Peers:
    """Keeps `state`, this node's copy of the leader's decision, and sets `changed` with it."""

    def __init__(self, plan: NodePlan, spec: TaskSpec, journal: Journal, door: Route) -> None:
        self.state = plan.gang
        self.members = plan.members
        self.changed = threading.Event()
        self.stop_wanted = False
        self._id = plan.id
        self._spec = spec
        self._gathers = plan.pod is not None
        self._heard_at: dict[str, float] = {}
        self._journal = journal
        self._leader: Leader | None = None
        self._lock = threading.RLock()
        self._answered_at = time.monotonic()
        self._client = httpx.Client(
            headers={"Authorization": f"token {plan.token}"},
            timeout=_REQUEST_SECONDS,
            verify=False,
            trust_env=False,
        )
        me = next(member for member in plan.members if member.id == plan.id)
        routes = {
            "door": door,
            "report": lambda body: self._lead(_REPORT.validate_python(body)),
            "decision": lambda body: self._accept(_STATE.validate_python(body)),
        }
        serve((me.ip, me.port), plan.token, routes)

    @property
    def cut_off(self) -> bool:
        return time.monotonic() > self._answered_at + SILENT_SECONDS

    @property
    def heard(self) -> list[str]:
        since = time.monotonic() - _RECENT_SECONDS
        return sorted(key for key, at in self._heard_at.copy().items() if at > since)

    @property
    def may_exit(self) -> bool:
        """The leader stays until the others know how it ended."""
        with self._lock:
            return self._leader is None or self._leader.told_everyone(time.monotonic())

    def set_members(self, body: dict[str, Any]) -> None:
        self.members = _MEMBERS.validate_python(body["members"])
        self.changed.set()

    def report(self, report: Report) -> bool:
        """Tell the leader, and say whether it heard."""
        leader = self.members[0]
        if leader.id == self._id:
            self._lead(report)
        elif reply := self._post(leader, "report", report):
            self._accept(_STATE.validate_json(reply))
        else:
            return False
        self._answered_at = self._heard_at[leader.id] = time.monotonic()
        return True

    def _lead(self, report: Report) -> GangState:
        self._heard_at[report.id] = time.monotonic()
        with self._lock:
            if self.members[0].id != self._id:
                raise Unavailable("This node does not lead yet.")
            leader = self._leader or Leader(self._spec, self.state, gathers=self._gathers)
            self._leader = leader
            leader.hear(report, time.monotonic())
            state = leader.decide(self.members, self.stop_wanted, time.time(), time.monotonic())
            while leader.events:
                self._journal.add(leader.events.pop(0))
            if state.serial != self.state.serial:
                for member in self.members[1:]:  # or they would learn it at their next report
                    news = (member, "decision", state)
                    threading.Thread(target=self._post, args=news, daemon=True).start()
            self._accept(state)
            return state

    def _accept(self, state: GangState) -> None:
        with self._lock:
            if state.serial >= self.state.serial:
                news, self.state = state.serial > self.state.serial, state
                if news:
                    self.changed.set()

    def _post(self, member: Member, path: str, value: object) -> bytes | None:
        with suppress(httpx.HTTPError):
            url = f"http://{member.ip}:{member.port}/{path}"
            return self._client.post(url, content=to_json(value)).raise_for_status().content
        return None
