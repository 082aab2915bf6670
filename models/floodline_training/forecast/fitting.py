"""Trains one network, with early stopping."""

import copy
import math

import numpy as np
import torch

from floodline_collector.forecast.inputs import Inputs
from floodline_training.forecast.examples import Scores, labels_of, undersample
from floodline_training.forecast.network import Design, Network
from floodline_training.forecast.prepared import Prepared

_BATCH = 24
_STEPS_PER_ROUND = 6
_MAX_ROUNDS = 25
_PATIENCE = 5
_SCORING_BATCH = 256


def fit(design: Design, data: Prepared, seed: int) -> Network:
    # More threads gain nothing on a network this small, and would make the result depend on the machine.
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    network = Network(design, data.embeddings)
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.05)

    labels = labels_of(data.split.train)
    rows = undersample(data.split.train, design.quiet_per_attack, seed)
    share = labels[rows].mean()
    chances = np.where(labels[rows], 1 - share, share) if design.oversample else np.ones(len(rows))

    best_loss, best_round, best_state = math.inf, 0, network.state_dict()
    for this_round in range(_MAX_ROUNDS):
        network.train()
        for batch in random.choice(rows, (_STEPS_PER_ROUND, _BATCH), p=chances / chances.sum()):
            scores = network(*map(torch.from_numpy, data.train.take(batch)))
            optimizer.zero_grad()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, torch.from_numpy(labels[batch]).float())
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
        if (round_loss := development_loss(network, data)) < best_loss:
            best_loss, best_round, best_state = round_loss, this_round, copy.deepcopy(network.state_dict())
        elif this_round - best_round >= _PATIENCE:
            break
    network.load_state_dict(best_state)
    return network.eval()


def predict(network: Network, inputs: Inputs) -> Scores:
    network.eval()
    rows = np.arange(len(inputs.histories))
    with torch.no_grad():
        batches = np.array_split(rows, math.ceil(len(rows) / _SCORING_BATCH))
        scores = [network(*map(torch.from_numpy, inputs.take(batch))).numpy() for batch in batches]
    return np.concatenate(scores).astype(np.float64)


def development_loss(network: Network, data: Prepared) -> float:
    """How badly attacks are ranked above quiet days. With few attacks this is steadier than the area under a curve."""
    scores, labels = predict(network, data.development), labels_of(data.split.development)
    return float(np.logaddexp(0, scores[~labels][None, :] - scores[labels][:, None]).mean())
