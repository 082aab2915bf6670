"""IP protocol numbers, and the bits of TCP's flags."""

ICMP, IP_IN_IP, TCP, UDP, IPV6_IN_IP, GRE, ESP, ICMPV6 = 1, 4, 6, 17, 41, 47, 50, 58
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
