"""A real kernel, driven as a front end drives it."""

import time
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel

PATIENCE = 240


@dataclass
class Cell:
    """What a notebook would save of a cell, and what its widgets showed on the way."""

    id: str
    displays: dict = field(default_factory=dict)
    printed: str = ""
    error: dict | None = None
    widgets: dict = field(default_factory=dict)
    done: bool = False

    def shown(self, kind="text/plain"):
        return "\n".join(data.get(kind, "") for data in self.displays.values())

    def live(self):
        return "\n".join(str(state.get("value", "")) for state in self.widgets.values())


class Kernel:
    def __init__(self, folder, env):
        self.folder = folder
        self.manager, self.client = start_new_kernel(PATIENCE, cwd=str(folder), env=env)
        self._cells = {}

    def start(self, code):
        cell = Cell(self.client.execute(code, stop_on_error=False))
        self._cells[cell.id] = cell
        return cell

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            self._take(self.client.get_iopub_msg(timeout=max(0, deadline - time.monotonic())))
        return value

    def finish(self, cell):
        self.until(lambda: cell.done)
        return cell

    def run(self, code, *, fails=False):
        cell = self.finish(self.start(code))
        assert bool(cell.error) == fails, (cell.error, cell.shown())
        return cell

    def click(self, cell, description):
        [button] = [
            id for id, state in cell.widgets.items() if state.get("description") == description
        ]
        data = {"method": "custom", "content": {"event": "click"}}
        message = self.client.session.msg("comm_msg", {"comm_id": button, "data": data})
        self.client.shell_channel.send(message)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def _take(self, message):
        kind, content = message["msg_type"], message["content"]
        display = content.get("transient", {}).get("display_id")
        for cell in self._cells.values():
            if kind == "update_display_data" and display in cell.displays:
                cell.displays[display] = content["data"]
            elif kind == "comm_msg" and content["comm_id"] in cell.widgets:
                cell.widgets[content["comm_id"]].update(content["data"].get("state", {}))
        if not (cell := self._cells.get(message["parent_header"].get("msg_id"))):
            return
        if kind == "display_data":
            cell.displays[display] = content["data"]
        elif kind == "comm_open":
            cell.widgets[content["comm_id"]] = content["data"]["state"]
        elif kind == "stream":
            cell.printed += content["text"]
        elif kind == "error":
            cell.error = content
        elif kind == "status":
            cell.done = content["execution_state"] == "idle"
