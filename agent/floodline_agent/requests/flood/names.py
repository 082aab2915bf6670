"""What may leave the host of paths and user agents: the common ones, each cut short before any token."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from floodline_agent.requests.columns import Mask, Texts

# A path or an agent with a smaller share is not named. It may be one person's.
_NAMED_SHARE, _FEWEST = 0.01, 3
# What looks drawn at random, an email address, or a parameter in a path such as ;jsessionid=.
_TOKEN = re.compile(
    r"(?<![A-Za-z\d])(?:(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z\d]{12,}|(?=[a-z]*+[A-Z])[A-Za-z]{20,}|[a-z]{32,}|\d{12,})"
    r"|[\da-fA-F]{8}-[\da-fA-F]{4}-|(?<![\w.+-])[\w.+-]++(?:@|%40)"
)
_BEFORE_SECRETS = ("token", "tokens", "reset", "key", "keys", "secret", "session", "verify", "invite", "confirm")
# Base64 for URLs has dashes, which part a token into pieces that each look harmless.
_IN_PATHS = re.compile(
    rf"{_TOKEN.pattern}|[;&=#]|%3[DdFf]|(?<=/)(?=[\w-]*?[a-z][A-Z\d])(?=[\w-]*?[A-Z\d][A-Z])[\w-]{{16,}}"
    # A JSON web token, a key that says it is one, hex, and letters of both cases around a digit.
    r"|eyJ|\d{6}:|_(?:live|test)_|[a-f]{16}|[A-Z][a-z]?\d[a-z]{1,2}[A-Z]"
    rf"|(?i:(?:{'|'.join(f'(?<={word}/)' for word in _BEFORE_SECRETS)}).)"
)
_IN_AGENTS = re.compile(rf"{_TOKEN.pattern}|\?|(?<==)|eyJ")


def safe_path(path: str) -> str:
    if not (token := _IN_PATHS.search(path)):
        return path
    return path[: token.start() if token[0] == ";" else path.rfind("/", 0, token.start()) + 1] + "*"


def safe_agent(agent: str) -> str:
    return agent[: token.start()] + "*" if (token := _IN_AGENTS.search(agent)) else agent


def common_paths(paths: Texts) -> Counter[str]:
    """Paths that each come seldom are counted by their folder, as /search/*, and rare folders by the one above."""
    counts, least = _renamed(Counter(paths.tolist()), map(safe_path, dict.fromkeys(paths.tolist()))), _least(paths)
    common = Counter({path: count for path, count in counts.items() if count >= least})
    for depth in (4, 3, 2, 1):
        rest = Counter({path: count for path, count in counts.items() if path not in common})
        counts = _renamed(rest, ("/".join(path.split("/", depth)[:-1]) + "/*" for path in rest))
        common.update({path: count for path, count in counts.items() if count >= 5 * least})
    return common


def common_agents(agents: Texts) -> Counter[str]:
    counts = Counter(filter(None, agents.tolist()))
    safe, least = _renamed(counts, map(safe_agent, counts)), _least(agents)
    return Counter({agent: count for agent, count in safe.items() if count >= least})


def matching(texts: Texts, names: Iterable[str]) -> Mask:
    exact = set(names)
    prefixes = tuple(name[:-1] for name in exact if name.endswith("*"))
    return np.fromiter((text in exact or text.startswith(prefixes) for text in texts.tolist()), np.bool_, len(texts))


def is_plain_word(parameter: str) -> bool:
    """Whether a query's parameter has a name, and not a token in a name's place."""
    return re.fullmatch(r"[A-Za-z_][A-Za-z_-]{0,15}\d{0,2}", parameter) is not None


def _least(texts: Texts) -> float:
    return max(_FEWEST, _NAMED_SHARE * len(texts))


def _renamed(counts: Counter[str], names: Iterable[str]) -> Counter[str]:
    renamed: Counter[str] = Counter()
    for name, count in zip(names, counts.values(), strict=True):
        renamed[name] += count
    return renamed
