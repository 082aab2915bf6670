"""Address ranges with a fixed meaning."""

from ipaddress import ip_network

PRIVATE_NETWORKS = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
"""The addresses that stand on the inside of a NAT."""
