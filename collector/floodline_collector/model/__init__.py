"""Plain records, which every layer shares. They import nothing else of the collector."""
