"""Whether a template speaks of load at all.

The model takes some unfamiliar errors for symptoms because of their nouns: a session that is already open, a descriptor
that cannot be sent. A symptom also says that there is too much of something, too little left, or a defence at work.
"""

import re

SURE = 0.96
"""The score that a template needs if it names no pressure. Those that the model was trained on reach it."""

# Beginnings of words.
_TOO_MUCH = (
    r"too (many|much|fast|quick|busy|high|often|frequent|rapid|soon|few|slow|low|small|heavy|big|large)|toomany"
    r"|exce|over(?!rid|writ|lap)|above|more than|so many|beyond|surpass|breach|reach|hit|max|limit|quota|thresh|capac"
    r"|ceiling|cap\b|water ?mark|high|heavy|burst|surge|spike|rate|load|pressure|congest|concurren|simultan|volume"
    r"|faster|per second|swamp|hog|hammer|aggressive|stress|pil(e|ing) up"
)
_TOO_LITTLE = (
    r"full|exhaust|deplet|saturat|starv|busy|out of|r[au]n(ning|s)? (out|short|low)|enough|insufficient|short|low\b"
    r"|no (\w+ ){0,3}(more|free|left|room|space|spare|idle|avail|slot|buffer|mem|resource)|unavail|in use|used up"
    r"|alloc|keep up|behind|backlog|queue|pool|e[mn]file|enobufs|enomem|eagain|eaddrnotavail|assign requested"
    r"|consider|increas|raise|raising|try again|later|wait|remain|occupied|taken|spent|slot|lack"
)
_DEFENCE = (
    r"\w*flood|storm|d?dos|denial|attack|amplif|reflect|slowloris|abus|anomal|mitigat|cookie|syncookie|synproxy|throttl"
    r"|shed|drop|discard|polic(er|ed|ing)|ban(ned|ning|s)?\b|block|black(list|hol)|tarpit|slip|delay|defer|paus|suspend"
    r"|evict|slow(ing)? down|back ?(off|pressure)|protect|defen|half open|embryonic|circuit"
)
_PRESSURE = re.compile(rf"\b({_TOO_MUCH}|{_TOO_LITTLE}|{_DEFENCE})")


def names_pressure(template: str) -> bool:
    return bool(_PRESSURE.search(template))
