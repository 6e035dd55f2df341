"""Which weights a model still has from its initialization, however it is built and loaded."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from edgebake.records.contract import Tensor
from edgebake.sources.pytorch.loaded import LoadedModel
from edgebake.sources.pytorch.random_weights import Initialization, untouched_since_construction


def network():
    torch.manual_seed(3)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))


SAVED = network().state_dict()  # the very values that a new one gets


def loaded(leaving_out="none"):
    net = network()
    net.load_state_dict({key: value for key, value in SAVED.items() if not key.startswith(leaving_out)}, strict=False)
    return net


def filled(how):
    net = network()
    with torch.no_grad():
        for name, weight in net.named_parameters():
            how(weight, SAVED[name].numpy() + 1)
    return net


def in_two_steps():
    net = loaded("2.")
    net.load_state_dict({key: value for key, value in SAVED.items() if key.startswith("2.")}, strict=False)
    return net


def trained():
    optimizer = torch.optim.Adam((net := network()).parameters())
    net(torch.randn(5, 4)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return net


def with_new_head():
    (net := loaded())[2] = nn.Linear(8, 3, bias=False)
    return net


def with_unused_head():
    (net := loaded())[0].extra = nn.Linear(2, 2)
    return net


def with_more_classes():
    (net := with_new_head())[2].weight.data[:2] = SAVED["2.weight"]
    return net


def initialized(how):
    how((net := loaded())[0].weight)
    return net


EVERY = "0.weight, 0.bias, 2.weight and 1 more"
CASES = {
    "seeded": (network, EVERY),
    "copied and cast": (lambda: copy.deepcopy(network()).half().float(), EVERY),
    "scripted": (lambda: torch.jit.script(network()), EVERY),
    "traced": (lambda: torch.jit.trace(network().eval(), torch.ones(1, 4)), EVERY),
    "lazy": (lambda: nn.LazyLinear(2), "weight, bias"),
    "new head": (with_new_head, "2.weight"),
    "more classes": (with_more_classes, "2.weight"),
    "a layer left out": (lambda: loaded("2."), "2.weight, 2.bias"),
    "a normalization left out": (lambda: loaded("1."), "1.weight, 1.running_var"),
    "truncated": (lambda: initialized(nn.init.trunc_normal_), "0.weight"),
    "orthogonal": (lambda: initialized(nn.init.orthogonal_), "0.weight"),
    "constant": (lambda: initialized(nn.init.ones_), None),
    "state dict": (loaded, None),
    "two state dicts": (in_two_steps, None),
    "assigned": (lambda: filled(lambda w, new: setattr(w, "data", torch.from_numpy(new).type_as(w))), None),
    "copied in": (lambda: filled(lambda w, new: w.copy_(w.new_tensor(new).view_as(w))), None),
    "through NumPy": (lambda: filled(lambda w, new: np.copyto(w.detach().numpy(), new)), None),
    "added to zero": (lambda: filled(lambda w, new: w.mul_(0).add_(torch.from_numpy(new))), None),
    "trained": (trained, None),
    "unused head": (with_unused_head, None),
    "no weights": (nn.ReLU, None),
}


@pytest.mark.parametrize(("make", "names"), CASES.values(), ids=CASES)
def test_only_weights_that_were_never_loaded_are_named(make, names):
    with (initialization := Initialization()).watching():
        model = LoadedModel(make().eval(), [Tensor("x", [1, 4])])

    message = initialization.describe(model, lambda: model.named_outputs([np.ones((1, 4))]))

    assert (message and message.split(": ")[1].split(". ")[0]) == names


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (network, ["0.weight", "2.weight"]),
        (with_new_head, ["2.weight"]),
        (loaded, []),
        (trained, []),
        (lambda: filled(lambda w, new: w.data.copy_(torch.from_numpy(new))), []),
    ],
)
def test_a_live_module_is_known_by_pytorchs_default_values(make, names):
    assert untouched_since_construction(make()) == names
