"""Acting on an attack: which addresses are banned, and the script that does it."""
