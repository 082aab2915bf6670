"""The collector: stores evidence and fuses it into a timeline and incidents."""
