"""What a cluster's nodes have free, and what a namespace's quotas leave."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from jupyter_xz.runtimes.kubernetes.api import Json
from jupyter_xz.runtimes.kubernetes.pods import condition
from jupyter_xz.specs.groups import Host


def amounts(quantities: dict[str, str]) -> Counter[str]:
    """In thousandths, which keeps them whole numbers."""
    from kubernetes.utils.quantity import parse_quantity

    return Counter({name: int(parse_quantity(text) * 1000) for name, text in quantities.items()})


def hosts(nodes: list[Json], pods: list[Json]) -> list[Host]:
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in pods:
        taken[pod["spec"].get("nodeName", "")] += _requested(pod["spec"])
    found = []
    for node in nodes:
        name, total = node["metadata"]["name"], amounts(node["status"].get("allocatable", {}))
        free, cards = total - taken[name], [key for key in total if "/" in key and total[key]]
        ready = condition(node, "Ready").get("status") == "True"
        found.append(
            Host(
                name=name,
                ready=ready and not node["spec"].get("unschedulable"),
                cpu=total["cpu"] / 1000,
                free_cpu=free["cpu"] / 1000,
                memory_bytes=total["memory"] // 1000,
                free_memory_bytes=free["memory"] // 1000,
                accelerators={key: total[key] // 1000 for key in cards},
                free_accelerators={key: free[key] // 1000 for key in cards},
            )
        )
    return found


def _requested(spec: Json) -> Counter[str]:
    def of(container: Json) -> Counter[str]:
        return amounts(container.get("resources", {}).get("requests", {}))

    first = spec.get("initContainers", [])
    lasting = spec["containers"] + [c for c in first if c.get("restartPolicy") == "Always"]
    total: Counter[str] = sum(map(of, lasting), Counter())
    for container in first:
        total |= of(container)
    return total


def most_pods(nodes: list[Json], requests: dict[str, str]) -> int:
    """How many such pods the nodes would hold if they were empty."""
    need = amounts(requests | {"pods": "1"})
    totals = (amounts(node["status"].get("allocatable", {})) for node in nodes)
    return sum(min(total[name] // each for name, each in need.items() if each) for total in totals)


def quota_room(quotas: Iterable[Json], requests: dict[str, str]) -> Iterator[tuple[int, int, str]]:
    """For each limit that such pods count against: how many fit in all, how many now, its use."""
    need: dict[str, Any] = {"pods": "1", "count/pods": "1"}
    for name, quantity in requests.items():
        need |= dict.fromkeys((name, f"requests.{name}", f"limits.{name}"), quantity)
    for quota in quotas:
        if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"):
            continue  # if it does apply, the cluster says so when a pod is made
        hard, used = quota["spec"].get("hard", {}), quota.get("status", {}).get("used", {})
        for name, each in amounts({key: need[key] for key in hard if key in need}).items():
            total, taken = amounts(hard)[name], amounts(used)[name]
            use = f"the quota {quota['metadata']['name']} has {used.get(name, 0)} of {hard[name]}"
            if each:
                yield total // each, (total - taken) // each, f"{use} {name} in use"
