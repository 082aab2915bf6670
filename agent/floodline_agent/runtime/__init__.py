"""The running agent: its sources, each on a thread of its own, wired to the witnesses and the uplink."""
