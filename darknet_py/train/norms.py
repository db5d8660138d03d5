"""`sync_bn` and `cross_iteration_bn`: batch norms that look beyond their own mini-batch.

They change training alone, so the trainer puts them in, and the weights stay Darknet's.
"""

from torch import Tensor, nn

from darknet_py.cfg.net import Net
from darknet_py.errors import DarknetError
from darknet_py.nn.layers.weighted import Convolution
from darknet_py.nn.network import Network
from darknet_py.nn.norms.batch import BatchNorm, CrossMiniBatchNorm
from darknet_py.nn.norms.cross_iteration import CrossIterationBatchNorm
from darknet_py.nn.norms.synchronised import SynchronisedBatchNorm
from darknet_py.train.distributed.ranks import Ranks


def is_synchronised(net: Net, ranks: Ranks) -> bool:
    return net.sync_bn and ranks.size > 1


def replace_norms(network: Network, ranks: Ranks) -> None:
    """Give the network the batch norms that its [net] asks for, with the values that it has."""
    net = network.plan.net
    _require_one_kind(network)
    replaced: dict[BatchNorm, BatchNorm] = {}  # layers with share_index keep sharing
    for module in network.layer_modules:
        if not isinstance(old := getattr(module, "norm", None), BatchNorm):
            continue
        new: BatchNorm
        if is_synchronised(net, ranks):
            new = SynchronisedBatchNorm(old.num_features, ranks.average, ranks.size)
        elif net.cross_iteration_bn > 1 and isinstance(module, Convolution):
            burn_in = net.burn_in * net.subdivisions // ranks.size
            new = CrossIterationBatchNorm(module.conv.weight, net.cross_iteration_bn, burn_in)
            module.register_forward_pre_hook(_note_input)
        else:
            continue
        new.load_state_dict(old.state_dict())
        module.norm = replaced.setdefault(old, new)


def histories(network: Network) -> dict[str, Tensor]:
    """What cross-iteration batch norm remembers, by its name in a run's state."""
    return {
        f"cross_iteration_bn/{module.layer.index}": module.norm.history
        for module in network.layer_modules
        if isinstance(module, Convolution) and isinstance(module.norm, CrossIterationBatchNorm)
    }


def _note_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    assert isinstance(module, Convolution) and isinstance(module.norm, CrossIterationBatchNorm)
    module.norm.note_input(module.conv, inputs[0])


def _require_one_kind(network: Network) -> None:
    net = network.plan.net
    kinds = {
        "sync_bn": net.sync_bn,
        "cross_iteration_bn": net.cross_iteration_bn > 1,
        "CmBN": any(isinstance(x, CrossMiniBatchNorm) for x in network.modules()),
    }
    if len(chosen := [name for name, is_chosen in kinds.items() if is_chosen]) > 1:
        cause = f"{' and '.join(chosen)} each decide batch norm's statistics; keep one of them"
        raise DarknetError(cause, net.place_of(chosen[0]))
