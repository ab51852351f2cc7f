"""What DistributedDataParallel needs for a resumed run to match an unbroken one bit for bit."""

import gc
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from jupyter_xz.worker.resume.frozen import freeze, pack
from jupyter_xz.worker.resume.notices import say
from jupyter_xz.worker.resume.objects import Objects
from jupyter_xz.worker.resume.peers import Peers


def find_wrappers(objects: Objects) -> list[DistributedDataParallel]:
    """The DDP wrappers of the user's modules, in an order that all ranks share."""
    given = [value for value in objects.given.values() if isinstance(value, nn.Module)]
    parts = list(dict.fromkeys(part for module in given for part in module.modules()))
    wrappers = [part for part in parts if isinstance(part, DistributedDataParallel)]
    if parts and not wrappers:  # as in Resume(model=ddp.module)
        alive = [x for x in gc.get_objects() if issubclass(type(x), DistributedDataParallel)]
        wrappers = [x for part in parts for x in alive if getattr(x, "module", None) is part]
    return wrappers


def fix_buckets(wrapper: Any) -> None:
    """Lay out the gradient buckets now, for good.

    The order in which three or more ranks add up a number depends on its place in its bucket. DDP
    lays them out anew after its first step, so the first step after a restart would round
    differently from the same step of an unbroken run.
    """
    if wrapper._use_python_reducer or wrapper._delay_all_reduce_all_params:
        return
    if wrapper.find_unused_parameters and not wrapper.static_graph:
        return  # it keeps its first layout
    builtin_hook = wrapper._get_ddp_logging_data().get("comm_hook") and not wrapper._comm_hooks
    if not (builtin_hook or wrapper.mixed_precision or wrapper.static_graph):
        _reverse_parameters(wrapper)
    wrapper.reducer._push_all_rebuilt_params()
    wrapper.reducer._rebuild_buckets()
    wrapper._has_rebuilt_buckets = True


def _reverse_parameters(wrapper: Any) -> None:
    """Put the last layers in the first bucket, which then travels while backward goes on."""
    parameters, sparse = wrapper._build_params_for_reducer()
    parameters, sparse = parameters[::-1], sparse[::-1]
    wrapper._remove_autograd_hooks()
    names = wrapper._build_debug_param_to_name_mapping(parameters)
    wrapper._ddp_init_helper(parameters, sparse, names, False)
    hooks, wrapper._comm_hooks = wrapper._comm_hooks, []
    for hook, state in hooks:
        wrapper.register_comm_hook(state, hook)


def check_alike(objects: Objects, peers: Peers) -> None:
    """Warn if the ranks train different weights, since a checkpoint has room for one set."""
    dense = [p for p in objects.parameters() if not p.is_sparse]
    sample = pack(freeze([p.detach().flatten()[:16] for p in dense[:2] + dense[-2:]]))
    if len(set(peers.gather(sample))) > 1 and peers.rank == 0:
        say(
            "the ranks have different weights, and a checkpoint keeps those of one rank. "
            "Wrap the model in DistributedDataParallel, or shard it with fully_shard"
        )
