"""Made-up messages, put together from phrases, so that the model learns the meaning and not one program's wording.

Symptoms and their near misses are built from the same nouns: only what is said of them differs.
"""

import random
import re

_PHRASES = {
    "used": "connections|clients|sessions|open connections|concurrent connections|simultaneous connections|requests"
    "|concurrent requests|pending requests|active clients|sockets|open sockets|workers|worker threads|children"
    "|file descriptors|open files|fds|queries|concurrent queries|TCP clients|half-open connections|states|flows"
    "|streams|connection slots|incoming connections|pending connections|handlers|local ports|calls|conns",
    "holder": "connection table|session table|state table|flow table|NAT table|listen queue|accept queue|request queue"
    "|connection pool|thread pool|worker pool|listen backlog|SYN queue|receive queue|receive buffer"
    "|input queue|packet queue"
    "|connection queue|neighbor cache|ARP table|socket buffer|connection cache|port pool|fragment table|work queue",
    "limit": "connection limit|client limit|session limit|max connections|max clients|maxconn|max_connections"
    "|concurrency limit|worker limit|process limit|open file limit|descriptor limit|MaxSessions|MaxClients"
    "|max_workers|maximum number of {used}|limit of 0 {used}|limit on {used}|connection quota|max {used}",
    "rate": "rate limit|request rate|connection rate|query rate|packet rate|connection rate limit|request rate limit"
    "|rate threshold|pps threshold|burst limit|SYN rate|new session rate|per-IP limit|per-source connection limit",
    "flood": "{vector} flood|{vector} flood attack|{vector} flooding|DDoS attack|DoS attack|denial of service attack"
    "|{vector} DoS|{vector} storm|flood|amplification attack|slowloris attack|DDoS|{vector}_flood|Denial of Service",
    "vector": "SYN|TCP SYN|UDP|ICMP|ACK|RST|FIN|DNS|HTTP|ping|ARP|SIP|NTP|broadcast|fragment|connection|packet|TCP"
    "|request|query|multicast|ICMPv6|SSH|SMTP",
    "other": "retries|redirects|errors|failures|arguments|hops|recipients|links|levels|restarts|bad sectors|columns"
    "|prefixes|routes|snapshots|headers|parameters|retransmissions|failed attempts|invalid commands|labels|tokens"
    "|results|backups|devices|MAC addresses|timeouts|log messages|rows|attachments|protocol errors|missed heartbeats",
    "other_limit": "disk quota|size limit|time limit|retry limit|memory limit|deadline|temperature threshold"
    "|depth limit"
    "|maximum length|maximum file size|license limit|power limit|recursion limit|storage quota|idle timeout"
    "|maximum age|prefix limit|error threshold|maximum number of {other}|log rate limit|maximum message size",
    "other_holder": "disk|filesystem|partition|volume|mailbox|journal|log buffer|battery|tape|swap|heap|stack"
    "|trace buffer"
    "|event log|archive|thin pool|audit queue|paper tray|history|keyboard buffer",
    "hit": "reached|exceeded|hit|has been reached|was exceeded|has been exceeded|exhausted|is reached",
    "full": "full|is full|overflow|overflowed|exhausted|is exhausted|saturated|at capacity|limit reached"
    "|has no free slots",
    "shed": "|||, dropping {unit}|, rejecting {unit}|, refusing new connections|, {unit} dropped|, {unit} refused"
    "|, consider raising it|, try again later|, closing connection|, not accepting new connections|, throttling",
    "unit": "connection|request|packet|client|query|new connection|packets",
    "peer": "|| from 0| for 0| for client 0| on port 0| on interface 0| from host 0| (0/0)| for host 0",
    "call": "accept|accept()|accept4|socket()|socket|accept failed|failed to accept connection|cannot accept"
    "|error accepting connection|could not create socket|unable to open socket|listener error|connect failed"
    "|can't accept new client|dial tcp 0|failed to create connection|error in accept loop|open failed|pipe()",
    "spent": "Too many open files|too many open files|Too many open files in system|EMFILE|ENFILE"
    "|No file descriptors available|out of file descriptors|Too many open files (24)|errno 24 (Too many open files)",
    "fault": "Connection refused|Permission denied|Connection reset by peer|Broken pipe|No such file or directory"
    "|Invalid argument|Bad file descriptor|Address already in use|Network is unreachable|Connection timed out"
    "|Software caused connection abort|Interrupted system call|No route to host|ECONNRESET|ENOENT|EPIPE|EACCES|EINVAL"
    "|Operation not permitted|Address family not supported by protocol|No space left on device|Input/output error",
    "over": "has ended|ended|is over|has ceased|stopped|cleared|has subsided|no longer detected|finished|resolved"
    "|has returned to normal|end|recovered|alarm cleared",
    "set": "set to 0|is 0|= 0|: 0|configured as 0|changed to 0|raised to 0|increased to 0|defaults to 0|adjusted to 0"
    "|lowered to 0|is unlimited|not set, using default|is deprecated|must be greater than 0|disabled|enabled",
}  # fmt: skip

_SYMPTOMS = [
    "too many {used}{peer}{shed}",
    "{limit} {hit}{peer}{shed}",
    "{reached|exceeded|hit|server reached|over|client exceeded|at} {limit}{peer}{shed}",
    "{holder} {full}{shed}",
    "{out of|ran out of|running out of|no more|no free|not enough|no available} {used}{shed}",
    "all {|0 }{workers|threads|connections|slots|handlers|children|ports} {are busy|busy|are in use|in use}{shed}",
    "{dropping|rejecting|refusing|refused|denied|dropped|cannot accept} {unit}{peer}: "
    "{too many {used}|{limit} {hit}|{holder} {full}|{rate} exceeded|server overloaded|server too busy}",
    "{call}: {spent}{||; retrying in 0|, sleeping|, pausing listener}",
    "{rate} {exceeded|exceeded|hit|too high|above threshold}{peer}{shed}",
    "{rate limiting|throttling|limiting|rate-limited} {client 0|requests from 0|connections from 0|responses to 0}",
    "{blocking|banning|blacklisting|banned|blocked} 0{:| for| due to} {{flood}|too many {used}|excessive {used}}",
    "{|possible |suspected |incoming }{flood} {detected|detected|in progress|started|blocked|continues|alert|}{peer}",
    "{detected|under|mitigating|blocked|dropping packets due to|host is under} {flood}{peer}",
    "{server|service|listener|system} {is overloaded|overloaded|too busy|over capacity}, "
    "{shedding load|dropping requests|rejecting connections}",
    "{beginning|entering|starting|now in|activating|triggered} {{limit}|{rate}|connection|overload} "
    "{throttling|shedding|throttling mode}{peer}",
    "{delaying|slowing|deferring|queueing|holding|limiting|shedding|throttled} {unit}{peer}{:|,} "
    "{excess 0|over {rate}|{limit} {hit}|too fast|arriving too quickly}",
    "{socket|TCP|UDP|network buffer|packet buffer|mbuf|conntrack|connection} {memory|buffers|entries|resources|space} "
    "{exhausted|ran out|limit reached|used up}{shed}",
    "{|error: |fatal: |exception: |panic: }{{call}|I/O error|request failed|cannot open 0|unhandled error} {spent}",
    "{excessive|too many|abnormally many|burst of|high rate of} {incoming |}{{vector} packets|{vector} requests|{used}}"
    "{peer}{shed}",
    "{cannot|unable to|too slow to|could not} {handle|keep up with|serve|accept} {this many|so many|any more} {used}",
    "{{holder}|wait queue} {has reached its maximum size|is at its limit|is running short|cannot grow}{shed}",
    "{used} {are running short|are exhausted|exhausted|limit reached|over limit|quota reached}{shed}",
    "{number of|count of|current} {used} {exceeds|exceeded|is above|has reached} {the limit|maximum|threshold} 0{shed}",
]
_NEAR_MISSES = [
    "too many {other}{peer}{||, giving up|, aborting|, closing connection|, dropping connection|, disconnecting}",
    "{other_limit} {hit}{peer}{||, giving up|, aborting|, skipping|, request rejected|, dropping message}",
    "{reached|exceeded|hit|over} {other_limit}{peer}",
    "{other_holder} {full|is full|is almost full|overflow|exhausted}{||, dropping oldest entries|, cannot write}",
    "{{limit}|{rate}|{holder} size} {set}",
    "{setting|using|configured|default|effective|raising|adjusting|applying|current|loaded} {{limit}"
    "|{rate}} {0|to 0|of 0}",
    "{starting|started|initialized|listening|ready} with {{limit} 0|0 {used}|{holder} size 0|up to 0 {used}}",
    "{{limit}|{holder} size} {0 |}{is too low|is higher than|exceeds the system|cannot be set above} "
    "{for this configuration|hard limit, reducing to 0|recommended value 0|setting, using 0 instead}",
    "{cannot|could not|failed to|unable to} {set|raise|increase|read|parse|change} {limit}{|: {fault}}",
    "{holder} {created|initialized|flushed|resized to 0|is empty|started|closed|cleaned up|drained|allocated"
    "|shut down}",
    "{|possible }{flood}{peer} {over}",
    "{end of|recovered from|no|cleared|no sign of} {flood}{peer}",
    "{flood} {protection|detection|filter|mitigation|defense|guard} "
    "{enabled|disabled|loaded|initialized|is configured|rules updated|threshold set to 0|module started}",
    "{stopped|stop|no longer|ending|finished|leaving|lifted} {rate limiting|throttling|limiting|blocking"
    "|overload mode}{peer}",
    "{unblocking|unbanning|unbanned|removing ban on|released} 0{| after {flood}|, ban expired}",
    "{{used}|{rate}|{holder}} {back below|now under|fell below|is within|returned below} {the limit|threshold}"
    "{|, resuming|, accepting connections again}",
    "{{holder} no longer full|{limit} no longer exceeded|{limit} alarm cleared}{|, resuming}",
    "{high|low|abnormal|excessive|critical} {CPU load|CPU usage|temperature|latency|memory usage|disk usage|clock drift"
    "|voltage|jitter|error rate|I/O wait|fan speed|replication lag} {detected|alert|warning|threshold exceeded}{peer}",
    "{out of|ran out of|not enough|no free|low on} {memory|disk space|inodes|paper|range|sync|order|swap|entropy|tape}",
    "{{limit}|{holder} size} {0 |}{is lower than|is less than|does not match|should be at least|conflicts with} "
    "{required|what is needed under full load|the sum of all services|{limit}|the recommended minimum}",
    "{{rate}|{limit}} {of 0 |}{will apply|would be used|applies|is in force|option ignored|requires a restart}",
    "{call}: {fault}{||; retrying in 0}",
    "{dropping|rejecting|refusing|refused|denied|dropped|closing} {unit}{peer}: {not allowed|bad checksum|invalid state"
    "|access denied|blocked by policy|malformed|timeout|shutting down|unknown protocol|certificate expired|{fault}}",
    "{stats|status|statistics|summary|usage}: 0 {used}, {max 0|peak 0|limit 0}{|, dropped 0|, rejected 0}",
    "{closing|closed|accepted|waiting for|draining|reaping|opened|spawned|flushed|no active} {0 |idle |all |}{used}",
    "{|possible }{port scan|spoofing|brute force attack|SQL injection|malware|intrusion|loop|replay attack|XSS attack"
    "|address conflict|{vector} scan} {detected|blocked|attempt}{peer}",
]
_INNERMOST = re.compile(r"\{([^{}]*)\}")


def compose(symptom: bool, chance: random.Random) -> str:
    text = chance.choice(_SYMPTOMS if symptom else _NEAR_MISSES)
    while "{" in text:
        text = _INNERMOST.sub(lambda slot: chance.choice(_PHRASES.get(slot[1], slot[1]).split("|")), text)
    return text
