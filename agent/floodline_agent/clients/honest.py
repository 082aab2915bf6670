"""Sorts the tries of honest clients from those that may be an attack's, and tallies each client once a second."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.exchanges import Keys, Outcome, Tries, client_keys
from floodline_agent.clients.ports import (
    COLUMNS,
    DOUBTFUL,
    DOUBTFUL_REFUSED,
    DOUBTFUL_TURNED_AWAY,
    LOG_WAITS,
    VISITORS,
    Port,
    Ports,
)
from floodline_agent.clients.regulars import Regulars
from floodline_agent.packets.columns import address_hash, address_parts

_SHORTEST_WAIT = 1e-4
_FAILED = slice(Outcome.REFUSED, Outcome.ERROR + 1)


def tally(tries: Tries, weights: NDArray[np.int64], ports: Ports, regulars: Regulars) -> None:
    """`weights` is how many clients the client of each try stands for."""
    port = ports.admit(tries)
    if not len(known := np.flatnonzero(port >= 0)):
        return
    second = np.minimum(tries.time.astype(np.int64), ports.now - 1)
    # However much a client sends, it is one voice in each second.
    voice = tries.client + tries.service + second.view(np.uint64)
    _, first, which = np.unique(voice[known], return_index=True, return_inverse=True)
    first, outcome = known[first], tries.outcome[known]
    counts = np.bincount(which * COLUMNS + outcome, minlength=len(first) * COLUMNS).reshape(-1, COLUMNS)
    waits = np.log(np.maximum(tries.wait[known], _SHORTEST_WAIT)) * (outcome == Outcome.SERVED)
    voices = counts.astype(np.float64)
    voices[:, LOG_WAITS] = np.bincount(which, waits)
    voices /= counts.sum(axis=1, keepdims=True)
    port, second, client = port[first], second[first], tries.client[first]

    is_dns = np.array([one.is_dns for one in ports.ports])[port]
    attack_start = np.array([one.attack.start if one.attack else ports.now for one in ports.ports])[port]
    is_regular = regulars.known_by(client, np.minimum(second, attack_start + 2))
    answered = counts[:, Outcome.SERVED] + counts[:, Outcome.ANSWERED] > 0
    # A query needs no handshake, so a stranger's may be forged, and its answer shows nothing.
    is_proven = is_regular | ~is_dns
    voices[:, VISITORS] = weights[first] * (answered & is_proven)

    # A stranger's error is the server's own word. Its other failures are what a scan or a flood looks like.
    is_trusted, is_hostile = is_regular.copy(), ~is_proven
    fought = [index for index, one in enumerate(ports.ports) if one.attack and one.attack.is_over_connections]
    if fought:
        is_insistent = regulars.are_insistent(tries.client, ports.now)[first]
    for index in fought:
        here, one = port == index, ports.ports[index]
        is_named = np.isin(client, _sources(one))
        # Everybody may come through a proxy that the attack's sources name. No rate limit leaves them waiting.
        is_stalled = is_regular & (voices[:, Outcome.UNANSWERED] > 0.5)
        is_hostile |= here & ((is_named & ~is_stalled) | (is_insistent & ~is_regular))
        if one.attack and "slowloris" not in one.attack.vectors:
            is_trusted |= here & (voices[:, Outcome.UNANSWERED] + voices[:, Outcome.TURNED_AWAY] > 0)
    doubted = slice(Outcome.REFUSED, Outcome.TURNED_AWAY + 1)
    voices[:, DOUBTFUL] = voices[:, doubted].sum(axis=1) * ~is_trusted
    voices[:, DOUBTFUL_REFUSED] = voices[:, Outcome.REFUSED] * ~is_trusted
    voices[:, DOUBTFUL_TURNED_AWAY] = voices[:, Outcome.TURNED_AWAY] * ~is_trusted
    failed = voices[:, _FAILED].any(axis=1)
    voices[~is_trusted, doubted] = 0
    voices[is_hostile, : Outcome.ANSWERED] = voices[is_hostile, LOG_WAITS] = 0
    ports.add(port, second, voices, (failed & ~is_hostile).astype(np.uint64) << (client >> np.uint64(58)))

    welcome = np.flatnonzero(answered & (attack_start == ports.now))
    welcome = welcome[np.argsort(second[welcome], kind="stable")]
    regulars.note_served(client[welcome], tries.rows["pair"][first[welcome]], second[welcome])


def _sources(port: Port) -> Keys:
    names = [str(port.address), *(name for name in (port.attack.sources if port.attack else ()) if "/" not in name)]
    hashes = address_hash(*np.array([address_parts(name) for name in names], np.uint64).T)
    return client_keys(hashes[1:], hashes[:1])
