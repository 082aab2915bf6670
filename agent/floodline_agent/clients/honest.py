"""Sorts the tries of honest clients from those that may be an attack's, and tallies each client once a second."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.exchanges import Keys, Tries, client_keys
from floodline_agent.clients.outcomes import Mask, Outcome
from floodline_agent.clients.ports import (
    ARRIVALS,
    COLUMNS,
    DOUBTFUL,
    DOUBTFUL_REFUSED,
    DOUBTFUL_TURNED_AWAY,
    HELD_UP,
    LOG_WAITS,
    OPENED,
    RETURNING,
    SECONDS,
    STUMBLED,
    VISITORS,
    Port,
    Ports,
)
from floodline_agent.clients.regulars import FORGOTTEN_AFTER, Regulars
from floodline_agent.packets.columns import address_hash, address_parts

_SHORTEST_WAIT = 1e-4
# TCP sends a lost request again after 0.2 s at the soonest, and for the third time after 1.4 s.
_ONE_LOSS, _THREE_LOSSES = 0.2, 1.3
# So many clients may come in one second even to a quiet site.
_BY_CHANCE = 5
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
    is_fought = np.array([bool(one.attack and one.attack.is_over_connections) for one in ports.ports])
    first, outcome = known[first], _past_set_up(tries, is_fought[port], regulars, ports.now)[known]
    counts = np.bincount(which * COLUMNS + outcome, minlength=len(first) * COLUMNS).reshape(-1, COLUMNS)
    is_served, total = outcome == Outcome.SERVED, counts.sum(axis=1)
    voices = counts.astype(np.float64)
    voices[:, LOG_WAITS] = np.bincount(which, np.log(np.maximum(tries.wait[known], _SHORTEST_WAIT)) * is_served)
    voices /= total[:, None]
    for column, pause in ((OPENED, 0), (STUMBLED, _ONE_LOSS), (HELD_UP, _THREE_LOSSES)):
        voices[which[is_served & (tries.pause[known] >= pause)], column] = 1
    port, second, client = port[first], second[first], tries.client[first]

    attack_start = np.array([one.attack.start if one.attack else ports.now for one in ports.ports])[port]
    is_calm, answered = second < attack_start, counts[:, Outcome.SERVED] + counts[:, Outcome.ANSWERED] > 0
    is_regular = regulars.known_by(client, np.minimum(second, attack_start + 2))
    is_insistent = regulars.are_insistent(client, total, ports.now) & ~is_regular
    # A stranger's failures are what a scan, a flood or a ban looks like. An error is the server's own word, though.
    trusted = np.zeros((len(first), Outcome.ERROR), np.bool_)
    # One that has lately had an answer is on no block list.
    was_here, is_let_in = regulars.answered.note(client, answered, ports.now)
    trusted[:, Outcome.SERVED] = trusted[is_regular | (is_let_in & ~is_insistent)] = True
    stalls = which[(outcome == Outcome.UNANSWERED) & ~np.isnan(tries.pause[known])]
    has_connected_and_stalled = np.bincount(stalls, minlength=len(first)) > 0
    # Whoever has connected is no part of a flood that holds no connections.
    is_waiting = has_connected_and_stalled & ~is_calm & ~is_fought[port] & ~is_insistent
    trusted[_unless_too_many(is_waiting * weights[first], port, second, ports), Outcome.UNANSWERED] = True
    # A query needs no handshake, so a stranger's may be forged, and its answer shows nothing.
    is_unproven = np.array([one.is_dns for one in ports.ports])[port] & ~is_regular
    is_hostile, is_named = np.zeros((2, len(first)), np.bool_)
    for index in np.flatnonzero(is_fought).tolist():
        here, one = port == index, ports.ports[index]
        is_named |= here & np.isin(client, _sources(one))
        # Everybody may come through a proxy that the attack's sources name. No rate limit leaves them waiting.
        is_stalled = is_regular & (voices[:, Outcome.UNANSWERED] > 0.5)
        is_hostile |= here & ((is_named & ~is_stalled) | is_insistent)
        if one.attack and "slowloris" in one.attack.vectors:
            is_hostile |= here & ~is_regular & (voices[:, Outcome.UNANSWERED] > 0)
        else:
            trusted[here, Outcome.UNANSWERED] = True
    regular = np.flatnonzero(is_regular)
    turned = regular[regulars.have_turned(client[regular], total[regular], is_named[regular], ports.now)]
    for index in set(port[turned].tolist()):
        ports.ports[index].has_turncoat_until = ports.now + FORGOTTEN_AFTER
    # A ban, or the errors that it asks for, are its own affair. A server that lets it connect and then stalls is not.
    voices[turned[~has_connected_and_stalled[turned]], _FAILED] = 0
    voices[is_hostile] = 0
    voices[:, VISITORS] = weights[first] * (answered & (is_regular | ~is_hostile))
    voices[:, RETURNING] = voices[:, VISITORS] * is_regular
    arrived = np.flatnonzero(answered & ~was_here)
    arrived = arrived[np.unique(client[arrived], return_index=True)[1]]
    voices[arrived, ARRIVALS] = voices[arrived, VISITORS]
    voices[is_unproven, : Outcome.ANSWERED] = voices[is_unproven, OPENED : LOG_WAITS + 1] = 0
    failed = voices[:, _FAILED].any(axis=1)
    doubted = voices[:, : Outcome.ERROR] * ~trusted
    voices[:, : Outcome.ERROR] -= doubted
    voices[:, DOUBTFUL] = doubted.sum(axis=1)
    voices[:, [DOUBTFUL_REFUSED, DOUBTFUL_TURNED_AWAY]] = doubted[:, [Outcome.REFUSED, Outcome.TURNED_AWAY]]
    ports.add(port, second, voices, failed.astype(np.uint64) << (client >> np.uint64(58)))

    welcome = np.flatnonzero(answered & is_calm)
    welcome = welcome[np.argsort(second[welcome], kind="stable")]
    regulars.note_served(client[welcome], tries.rows["pair"][first[welcome]], second[welcome], total[welcome])


def _past_set_up(tries: Tries, is_fought: Mask, regulars: Regulars, now: int) -> NDArray[np.uint8]:
    """TLS is set up even in front of an application that hangs, so where that is the question it serves nobody."""
    _, has_stalled = regulars.stalled.note(tries.client, tries.outcome == Outcome.UNANSWERED, now)
    proves_little = tries.is_tls_set_up & (tries.outcome == Outcome.SERVED) & (is_fought | has_stalled)
    return np.where(proves_little, np.uint8(Outcome.ANSWERED), tries.outcome)


def _unless_too_many(
    waiting: NDArray[np.int64], port: NDArray[np.intp], second: NDArray[np.int64], ports: Ports
) -> Mask:
    """Far more than ever visit are forged sessions: a SYN and then a request, which a firewall drops unanswered."""
    is_plausible = waiting > 0
    for index in set(port[is_plausible].tolist()):
        here, usual = is_plausible & (port == index), ports.usual(index, 1)
        rate = waiting[here].sum() / (np.ptp(second[here]) + 1)
        is_plausible[here] = rate <= _BY_CHANCE + 2 * usual[VISITORS] / max(usual[SECONDS], 1)
    return is_plausible


def _sources(port: Port) -> Keys:
    names = [str(port.address), *(name for name in (port.attack.sources if port.attack else ()) if "/" not in name)]
    hashes = address_hash(*np.array([address_parts(name) for name in names], np.uint64).T)
    return client_keys(hashes[1:], hashes[:1])
