"""The protocol between agents and collectors."""
