"""The log witness: sources, formats, templates and symptoms."""
