"""Commands that read files of evidence."""
