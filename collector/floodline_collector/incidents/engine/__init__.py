"""Keeps the timeline and the incidents up to date with the stored evidence."""

from floodline_collector.incidents.engine.passes import Engine

__all__ = ["Engine"]
